"""What every source of addresses can be asked."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from stackpeek.errors import UnsupportedError
from stackpeek.model import Definition, InlinedCall, Miss, Module, Symbol
from stackpeek.symbolize.demangle import demangle, function_name

if TYPE_CHECKING:
    from stackpeek._core import Location


class Namer(ABC):
    @abstractmethod
    def symbolize(self, addresses: Sequence[int]) -> list[Symbol | Miss]: ...

    def definitions(self, name: str | None) -> list[Definition]:
        """Of one name, or of all."""
        raise UnsupportedError(
            "names can be looked up in a process, an ELF file or the kernel only."
        )

    def modules(self, paths: Collection[str] | None) -> list[Module]:
        """Those with these paths, or all."""
        return []

    def normalize(self, addresses: Sequence[int]) -> list[dict[str, object]]:
        raise UnsupportedError("only the addresses of a process can be normalized.")

    def close(self) -> None:  # noqa: B027
        """Let go of what is not freed along with this object."""


def generated_symbol(address: int, entry: tuple[str, int, int], perf_map: str) -> Symbol:
    name, start, _ = entry
    return Symbol(address, demangle(name), start, address - start, perf_map, linkage_name=name)


def symbol_at(
    address: int,
    bias: int,
    location: "Location",
    module: str,
    build_id: str | None,
    file_offset: int | None = None,
) -> Symbol:
    """The function of `location` must have a name."""
    start, places = location
    name, source, line, column = places[0]
    inlined = [InlinedCall(n and function_name(n), f, ln, c) for n, f, ln, c in places[1:]]
    return Symbol(
        address + bias,
        function_name(name or ""),
        start,
        address - start,
        module,
        build_id,
        file_offset,
        source,
        line,
        column,
        tuple(inlined),
        name,
    )
