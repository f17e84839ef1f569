"""The colours that the page and the SVG share."""

import colorsys
import zlib

from stackpeek.formats.profiles.labels import Function

KINDS = {"python": "Python", "native": "Native", "kernel": "Kernel"}
_HUE_SATURATION_LIGHTNESS = {
    "python": (160, 52, 66),
    "native": (36, 92, 70),
    "kernel": (262, 78, 79),
    "group": (220, 14, 80),
}
GREW, SAME, SHRANK = (240, 104, 92), (222, 224, 230), (88, 154, 240)


def css(red_green_blue: tuple[float, ...]) -> str:
    return "#" + bytes(map(round, red_green_blue)).hex()


def of_kind(kind: str, shade: float = 0) -> str:
    hue, saturation, lightness = _HUE_SATURATION_LIGHTNESS[kind]
    color = colorsys.hls_to_rgb(
        (hue + 7 * shade) / 360, (lightness + 5 * shade) / 100, saturation / 100
    )
    return css(tuple(255 * part for part in color))


def of_function(function: Function) -> str:
    """Neighbours differ a little, and a function looks the same in every graph."""
    return of_kind(function.kind, zlib.crc32(function.name.encode()) % 9 / 4 - 1)


def of_change(change: float) -> str:
    """From -1, the greatest loss of share, to 1, the greatest gain."""
    strength = min(1.0, abs(change)) ** 0.6
    extreme = GREW if change > 0 else SHRANK
    return css(tuple(a + (b - a) * strength for a, b in zip(SAME, extreme, strict=True)))


def legend(is_comparison: bool) -> list[tuple[str, str]]:
    if is_comparison:
        return [("Grew", css(GREW)), ("Same", css(SAME)), ("Shrank or vanished", css(SHRANK))]
    return [(label, of_kind(kind)) for kind, label in KINDS.items()]
