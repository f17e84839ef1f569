"""Wrappers for the bpf system call, and explanations of why BPF is unavailable.

They create and access maps, and load, attach and list programs.
"""

import mmap
import struct
from contextlib import suppress

from stackpeek.linux import permissions
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.raw_syscalls import address_of, call

# enum bpf_map_type, bpf_prog_type and bpf_cmd in <linux/bpf.h>
HASH, ARRAY, STACK_TRACE, LRU_HASH, RINGBUF = 1, 2, 7, 9, 27
PROG_KPROBE, PROG_PERF_EVENT, PROG_RAW_TRACEPOINT = 2, 7, 17
_CREATE, _LOOKUP, _UPDATE, _DELETE, _LOAD, _OPEN_TRACEPOINT = 0, 1, 2, 3, 5, 17
_NEXT_ID, _OPEN_BY_ID, _GET_INFO, _DELETE_BATCH = 11, 13, 15, 27
_NAME = b"stackpeek"
_LICENSE = b"Dual MIT/GPL\0"  # the helpers that read memory require a GPL-compatible license
_MAX_FUNCTIONS = 256
# bpf_prog_info: nr_jited_ksyms, nr_jited_func_lens, jited_ksyms and jited_func_lens
_PROGRAM_INFO = struct.Struct("<104xIIQQ")


def _bpf(command: int, layout: str, *fields: int | bytes | bytearray) -> int:
    """Call bpf(2) with `fields` packed by the struct format `layout`. Raise OSError on failure.

    A bytearray is passed as its address.
    """
    values = (address_of(field) if isinstance(field, bytearray) else field for field in fields)
    request = bytearray(struct.pack(layout, *values))
    return call("bpf", command, request, len(request))


class Map:
    """An open BPF map with integer keys. `kind` is its map type, and `capacity` its max_entries."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        info = bytearray(24)
        _bpf(_GET_INFO, "<IIQ", descriptor.fd, len(info), info)
        fields: tuple[int, ...] = struct.unpack("<I4x4I", info)
        self.kind, self._key_size, self._value_size, self.capacity, self.flags = fields

    @classmethod
    def create(cls, kind: int, key_size: int, value_size: int, capacity: int) -> "Map":
        return cls(
            Descriptor(_bpf(_CREATE, "<4I12x16s", kind, key_size, value_size, capacity, _NAME))
        )

    def _element_command(self, command: int, key: int, value: bytearray | int) -> None:
        packed = bytearray(key.to_bytes(self._key_size, "little"))
        _bpf(command, "<I4xQQ8x", self.descriptor.fd, packed, value)

    def get(self, key: int) -> bytes | None:
        """Return the value for `key`, or None if there is none."""
        value = bytearray(self._value_size)
        try:
            self._element_command(_LOOKUP, key, value)
        except FileNotFoundError:
            return None
        return bytes(value)

    def set(self, key: int, value: bytes) -> None:
        """Store `value`, padded with zeros to the map's value size."""
        self._element_command(_UPDATE, key, bytearray(value.ljust(self._value_size, b"\0")))

    def delete(self, key: int) -> None:
        """Remove `key` if it is present."""
        with suppress(FileNotFoundError):
            self._element_command(_DELETE, key, 0)

    def delete_all(self, keys: list[int]) -> None:
        """Remove those of `keys` that are present, usually with one system call."""
        packed = bytearray(b"".join(key.to_bytes(self._key_size, "little") for key in keys))
        try:
            _bpf(_DELETE_BATCH, "<16xQ8xII16x", packed, len(keys), self.descriptor.fd)
        except FileNotFoundError:  # the kernel stops at the first key that is missing
            for key in keys:
                self.delete(key)

    def map_ring(self) -> tuple[mmap.mmap, mmap.mmap]:
        """Map a ring buffer into memory, and return its consumer and producer mappings.

        The producer's page is followed by the data twice, so that a record that wraps is
        contiguous.
        """
        number, page = self.descriptor.fd, mmap.PAGESIZE
        size = page + 2 * self.capacity
        return mmap.mmap(number, page), mmap.mmap(number, size, prot=mmap.PROT_READ, offset=page)


def load(program_type: int, code: bytes) -> Descriptor:
    """Load a BPF program, and return its descriptor.

    If the verifier rejects it, raise an OSError whose `filename` is the end of the verifier's log.
    """

    def try_load(log: bytearray) -> Descriptor:
        fields = program_type, len(code) // 8, bytearray(code), bytearray(_LICENSE)
        log_level_size_and_buffer = (1, len(log), log) if log else (0, 0, 0)
        return Descriptor(_bpf(_LOAD, "<IIQQIIQ8x16s", *fields, *log_level_size_and_buffer, _NAME))

    try:
        return try_load(bytearray())
    except OSError as error:
        with suppress(OSError):
            try_load(log := bytearray(1 << 22))
        lines = log.rstrip(b"\0").decode(errors="replace").splitlines()
        error.filename = "; ".join(lines[-3:-1]) or None
        raise


def explain_failure(error: OSError | LookupError) -> tuple[str, str]:
    """Return the reason why BPF cannot be used, and the remedy.

    A LookupError names a kernel structure member that BTF does not have.
    """
    fallback = "To record a profile without BPF, use --sampler ptrace"
    if not isinstance(error, PermissionError) or error.filename:
        if not isinstance(error, OSError):
            detail = f"this kernel has no {error}"
        elif error.filename:
            detail = f"{error.strerror}: {error.filename}"
        else:
            detail = str(error.strerror)
        return f"BPF needs Linux 5.15 or later with BTF ({detail})", fallback
    level = permissions.read_sysctl("perf_event_paranoid")
    if permissions.lacks_perf_capability(permissions.our_capabilities(), level):
        cause = f"BPF needs CAP_SYS_ADMIN while kernel.perf_event_paranoid is {level}"
        return cause, "Run stackpeek with sudo"
    if not permissions.may_load_bpf():
        return "BPF needs CAP_BPF and CAP_PERFMON", "Run stackpeek with sudo"
    if permissions.in_user_namespace():
        return "BPF needs CAP_BPF and CAP_PERFMON outside any user namespace", fallback
    blocker = (
        "a seccomp filter"
        if permissions.has_seccomp_filter()
        else "kernel lockdown or a security module"
    )
    return f"BPF appears to be blocked by {blocker}", fallback


def attach_to_tracepoint(program: Descriptor, name: str) -> Descriptor:
    """Attach a program to a raw tracepoint until the result is closed. This needs no tracefs."""
    return Descriptor(_bpf(_OPEN_TRACEPOINT, "<QI4x", bytearray(name.encode() + b"\0"), program.fd))


def program_ids() -> list[int] | None:
    """Return the ids of all loaded BPF programs, or None without CAP_SYS_ADMIN."""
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
    """Return the size of each JIT-compiled function of these programs, by start address.

    kallsyms has no sizes, and the next symbol is no guide, since unlisted code may lie between.
    """
    size_by_start: dict[int, int] = {}
    for program_id in ids:
        with suppress(OSError), Descriptor(_bpf(_OPEN_BY_ID, "<I8x", program_id)) as program:
            starts, sizes = bytearray(8 * _MAX_FUNCTIONS), bytearray(4 * _MAX_FUNCTIONS)
            info = bytearray(
                _PROGRAM_INFO.pack(
                    _MAX_FUNCTIONS, _MAX_FUNCTIONS, address_of(starts), address_of(sizes)
                )
            )
            _bpf(_GET_INFO, "<IIQ", program.fd, len(info), info)
            size_by_start.update(
                zip(memoryview(starts).cast("Q"), memoryview(sizes).cast("I"), strict=True)
            )
    return size_by_start
