"""The BPF programs in the kernel. Listing them needs CAP_SYS_ADMIN."""

import struct
from contextlib import suppress

from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.raw_calls import address_of, call

_NEXT_ID, _OPEN_BY_ID, _GET_INFO = 11, 13, 15
_MOST_FUNCTIONS = 256
# bpf_prog_info, up to the counts and addresses of the lists of each function's start and size.
_INFO = struct.Struct("<104xIIQQ")


def program_ids() -> list[int] | None:
    """None if they may not be listed."""
    ids = [0]
    try:
        while True:
            request = bytearray(struct.pack("<I8x", ids[-1]))
            call("bpf", _NEXT_ID, request, len(request))
            ids += struct.unpack_from("<I", request, 4)
    except FileNotFoundError:
        return ids[1:]
    except OSError:
        return None


def function_sizes(ids: list[int]) -> dict[int, int]:
    """By their start. kallsyms gives no sizes, and other code may follow a program unlisted."""
    found: dict[int, int] = {}
    for number in ids:
        request = bytearray(struct.pack("<I8x", number))
        with (
            suppress(OSError),
            Descriptor(call("bpf", _OPEN_BY_ID, request, len(request))) as program,
        ):
            starts, sizes = bytearray(8 * _MOST_FUNCTIONS), bytearray(4 * _MOST_FUNCTIONS)
            info = bytearray(
                _INFO.pack(_MOST_FUNCTIONS, _MOST_FUNCTIONS, address_of(starts), address_of(sizes))
            )
            request = bytearray(struct.pack("<IIQ", program.number, len(info), address_of(info)))
            call("bpf", _GET_INFO, request, len(request))
            found.update(
                zip(memoryview(starts).cast("Q"), memoryview(sizes).cast("I"), strict=True)
            )
    return found
