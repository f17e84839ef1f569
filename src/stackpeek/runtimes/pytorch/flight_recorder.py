"""Read PyTorch's flight recorder: the ring buffer in which a backend logs its last collectives.

The process may be running, and the ring's lock cannot be taken from outside. So entries that were
written during the read are left out, and a read that fails its checks is repeated.
"""

import re
import struct
import time
from collections import defaultdict
from itertools import groupby, islice
from typing import NamedTuple

from stackpeek.model.collectives import Collective, TensorShape
from stackpeek.runtimes.cpython.objects import ObjectReader, UnreadableError, word
from stackpeek.runtimes.pytorch.layout import STRING_SIZE, Layout, read_string, vector_extent
from stackpeek.runtimes.pytorch.tables import TYPE_NAMES
from stackpeek.runtimes.pytorch.tracebacks import TracebackReader

_ATTEMPTS = 3
_MAX_ENTRIES = 1 << 15
_MAX_GROUPS = 1 << 12
_MAX_TENSORS = 1 << 17
_MAX_SIZES = 1 << 20
_MAX_SHAPES_KEPT = 16
_PENDING_KEPT = 8
_RETIRED_KEPT = 2
# Such as "gloo:all_reduce", "nccl:send 1->2" or "nccl:recv 2<-1", with ranks in the group.
_OPERATION = re.compile(r"\w+:(\w+)(?: \d+(?:->|<-)(\d{1,7}))?")
_MAP_ROOT = 16
# A node of the std::map from a group's ID to a shared_ptr: its children, its key, and the
# pointer's control block.
_STATUS_NODE = struct.Struct("<16xQQQ8xQ")
_USE_COUNT = 8


class RecordedGroup(NamedTuple):
    """The flight recorder's data on one process group."""

    enqueued: int
    """The sequence number of the last collective that the rank has entered."""
    completed: int
    """The sequence number up to which all collectives have ended."""
    entries: tuple[Collective, ...]
    """The entries. Their `peer` is a rank within the group, not a global rank."""
    pending: int


class Ring(NamedTuple):
    """The groups that have entries in one flight recorder, by name."""

    groups: dict[str, RecordedGroup]
    has_all_groups: bool = True
    """False if all entries of some group have been overwritten or cleared."""


class _Entry(NamedTuple):
    """An entry's address in the process, and its bytes."""

    address: int
    data: bytes


class RingReader:
    """Reads one `FlightRecorder` object."""

    def __init__(
        self,
        objects: ObjectReader,
        layout: Layout,
        tracebacks: TracebackReader,
        has_events: bool,
        is_live: bool,
    ) -> None:
        """`has_events` says that the backend records a GPU event with each kernel."""
        self._objects = objects
        self._layout = layout
        self._tracebacks = tracebacks
        self._has_events = has_events
        self._is_live = is_live

    def read(self, address: int) -> Ring | None:
        """Return the ring, or None if it is disabled. Raise UnreadableError if a check fails."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._read_once(address)
            except UnreadableError:
                continue
        return self._read_once(address)

    def _read_once(self, address: int) -> Ring | None:
        layout, number = self._layout, self._objects.read_number
        header = self._objects.read_exactly(address, layout.size)
        capacity, next_id = word(header, layout.capacity), word(header, layout.next_id)
        if header[layout.enabled] != (capacity > 0):
            raise UnreadableError
        if not capacity:
            return None
        data, addresses = self._copy_entries(header)
        next_id_after = number(address + layout.next_id)
        oldest_intact = next_id_after - capacity + (next_id_after != next_id)
        indexes_by_group = self._index_entries(header, data, range(oldest_intact, next_id))
        live = self._live_group_ids(word(header, layout.statuses + _MAP_ROOT))
        groups = {}
        # A name is used again after destroy_process_group, and the newer group has the higher ID.
        for group_id in sorted(live.intersection(indexes_by_group)):
            name, group = self._read_group(data, addresses, indexes_by_group[group_id])
            groups[name] = group
        # What an entry points to is freed when the entry is overwritten, or when the vector moves.
        kept = (entry.record_id or 0 for group in groups.values() for entry in group.entries)
        oldest_intact = number(address + layout.next_id) - capacity
        has_moved = number(address + layout.entries) != word(header, layout.entries)
        if has_moved or min(kept, default=oldest_intact) < oldest_intact:
            raise UnreadableError
        return Ring(groups, live.issubset(indexes_by_group))

    def _copy_entries(self, header: bytes) -> tuple[bytes, list[int]]:
        """Return the bytes of the newest entries, oldest first, and the address of each."""
        layout, size = self._layout, self._layout.entry_size
        start, count = vector_extent(header, layout.entries, size)
        following = word(header, layout.next)
        if count > word(header, layout.capacity) or following > count + 1:
            raise UnreadableError
        newer = range(start, start + min(following, count) * size, size)[-_MAX_ENTRIES:]
        older = range(start + following * size, start + count * size, size)
        older = older[max(len(older) + len(newer) - _MAX_ENTRIES, 0) :]
        parts = [self._objects.read_exactly(run.start, len(run) * size) for run in (older, newer)]
        return b"".join(parts), [*older, *newer]

    def _index_entries(self, header: bytes, data: bytes, intact: range) -> dict[int, list[int]]:
        """Return the indexes of each group's entries, and check that their IDs are consecutive."""
        layout, words = self._layout, memoryview(data).cast("Q")

        def column(offset: int) -> list[int]:
            return words[offset // 8 :: layout.entry_size // 8].tolist()

        ids, group_ids = column(layout.entry_id), column(layout.entry_group_id)
        indexes = [index for index, entry_id in enumerate(ids) if entry_id in intact]
        if layout.epoch is not None and (epoch := word(header, layout.epoch)):
            epochs = column(layout.entry_epoch or 0)  # clearing the ring only starts a new epoch
            indexes = [index for index in indexes if epochs[index] == epoch]
        expected = range(intact.stop - len(indexes), intact.stop)
        if [ids[index] for index in indexes] != list(expected) or (intact.stop and not indexes):
            raise UnreadableError
        by_group = defaultdict(list)
        for index in indexes:
            by_group[group_ids[index]].append(index)
        return by_group

    def _live_group_ids(self, root: int) -> set[int]:
        """Return the groups that have recorded something, and have not been destroyed since.

        The recorder keeps each group's status for ever, and shares it with the group. The counts
        in the status are of no use, because they include sends and receives.
        """
        live, nodes = set(), [root]
        for node in islice(filter(None, nodes), _MAX_GROUPS):
            data = self._objects.read_exactly(node, _STATUS_NODE.size)
            left, right, group_id, control = _STATUS_NODE.unpack(data)
            nodes += (left, right)
            if not control or self._objects.read_number(control + _USE_COUNT, 4) > 1:
                live.add(group_id)
        return live

    def _read_group(
        self, data: bytes, addresses: list[int], indexes: list[int]
    ) -> tuple[str, RecordedGroup]:
        layout, size = self._layout, self._layout.entry_size

        def entry_at(index: int) -> _Entry:
            return _Entry(addresses[index], data[index * size : (index + 1) * size])

        pending = self._find_pending(data, indexes)
        retired = (index for index in reversed(indexes) if index not in pending)
        kept = {*sorted(pending)[:_PENDING_KEPT], *islice(retired, _RETIRED_KEPT), indexes[-1]}
        entries = tuple(self._decode(entry_at(i), i not in pending) for i in sorted(kept))
        # Every entry, even that of a send or a receive, has the group's count of collectives.
        last = entry_at(indexes[-1])
        enqueued = word(last.data, layout.entry_collective_number)
        unfinished = (
            word(data, index * size + layout.entry_collective_number) - 1
            for index in pending
            if not data[index * size + layout.entry_is_p2p]
        )
        # libstdc++ stores the tuple of name and description in reverse order.
        offset = layout.entry_group_name + STRING_SIZE
        name = read_string(self._objects, last.data, offset, last.address)
        completed = min(unfinished, default=enqueued)
        return name, RecordedGroup(enqueued, completed, entries, len(pending))

    def _find_pending(self, data: bytes, indexes: list[int]) -> set[int]:
        """Return the indexes of a group's entries that have not ended.

        The operations of an NCCL batch have no event, and are never marked as retired. They end
        with the entry that follows them, which stands for the batch's kernel.
        """
        layout, size = self._layout, self._layout.entry_size
        flags = data[layout.entry_retired :: size]
        if not self._has_events:
            return {index for index in indexes if not flags[index]}
        events = memoryview(data).cast("Q")[layout.entry_end_event // 8 :: size // 8]
        pending, is_pending = set(), True
        for index in reversed(indexes):
            if flags[index] or events[index]:
                is_pending = not flags[index]
            if is_pending:
                pending.add(index)
        return pending

    def _decode(self, entry: _Entry, retired: bool) -> Collective:
        layout, data = self._layout, entry.data
        name = read_string(self._objects, data, layout.entry_operation, entry.address)
        is_p2p = data[layout.entry_is_p2p]
        if max(is_p2p, data[layout.entry_retired]) > 1:
            raise UnreadableError
        match = _OPERATION.fullmatch(name)
        inputs, outputs = self._read_tensors(data)
        traceback = word(data, layout.entry_traceback)
        age = (time.time_ns() - word(data, layout.entry_time)) / 1e9
        return Collective(
            number=word(
                data, layout.entry_p2p_number if is_p2p else layout.entry_collective_number
            ),
            operation=match[1] if match else name,
            retired=retired,
            age=round(max(age, 0.0), 3) if self._is_live else None,
            inputs=inputs,
            outputs=outputs,
            frames=self._tracebacks.read(traceback + layout.traceback_frames) if traceback else (),
            point_to_point=bool(is_p2p),
            peer=int(match[2]) if match and match[2] else None,
            timeout=word(data, layout.entry_timeout) / 1000,
            record_id=word(data, layout.entry_id),
        )

    def _read_tensors(self, data: bytes) -> list[tuple[TensorShape, ...]]:
        """Return the inputs and the outputs, whose sizes are all in one array."""
        layout = self._layout
        sizes = self._read_small_vector(data, layout.entry_sizes, _MAX_SIZES)
        position, found = 0, []
        for dimensions_offset, types_offset in (
            (layout.entry_input_dimensions, layout.entry_input_types),
            (layout.entry_output_dimensions, layout.entry_output_types),
        ):
            dimensions = self._read_small_vector(data, dimensions_offset, _MAX_TENSORS)
            start, count = vector_extent(data, types_offset, 1)
            if count != len(dimensions):
                raise UnreadableError
            tensors = []
            for length, code in zip(
                dimensions, self._objects.read_exactly(start, count), strict=True
            ):
                tensors.append((sizes[position : position + length], code))
                position += length
            runs = islice(groupby(tensors), _MAX_SHAPES_KEPT)
            found.append(
                tuple(
                    TensorShape(shape, _type_name(code), len(list(run)))
                    for (shape, code), run in runs
                )
            )
        if position != len(sizes):
            raise UnreadableError
        return found

    def _read_small_vector(self, data: bytes, offset: int, limit: int) -> tuple[int, ...]:
        """Read a c10::SmallVector of 64-bit integers."""
        count, capacity = word(data, offset + 8, 4), word(data, offset + 12, 4)
        if count > min(capacity, limit) or not capacity:
            raise UnreadableError
        return self._objects.read_words(word(data, offset), count)


def _type_name(code: int) -> str:
    return TYPE_NAMES[code] if code < len(TYPE_NAMES) else f"type {code}"
