"""Find who could end a wait for a Python object: a lock, queue, event, future, task or process."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from stackpeek.analysis.hangs import descriptors, stack_patterns
from stackpeek.analysis.hangs.nodes import SHORT_WAIT, Edge, Node, NodeIndex, State
from stackpeek.analysis.waiting_frames import is_stop_request
from stackpeek.model.finding import Reason
from stackpeek.model.wait import AwaitedObject, Wait

_MAX_WAKERS = 256
_POOL_NAME = r"(?i)(^|_)(pool|conns|connections)$"
_POOL_NAMES = {"get": _POOL_NAME + r"|^_*(free|available)", "condition": _POOL_NAME}
_QUEUE_REASONS: dict[str, Reason] = {"get": "get", "put": "put", "join": "queue-join"}
_OTHER_REASONS: dict[str, Reason] = {
    "lock": "lock", "import": "import", "semaphore": "semaphore", "event": "event",
    "condition": "condition", "barrier": "barrier", "future": "future",
}  # fmt: skip


class ObjectEdges:
    """Reads waits for Python objects. It caches the wakers, which many nodes may share."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._users: dict[Hashable, tuple[tuple[Node, ...], bool] | None] = {}
        self._candidates: dict[Hashable, _Candidates] = {}
        self._listeners: dict[int, tuple[Node, ...]] = {}

    def read(self, node: Node, wait: Wait, awaited: AwaitedObject) -> State | list[Edge]:
        """Return the edges of a node that waits for an object, or its state if it has none."""
        if awaited.type == "process":
            children = self._index.main_threads(node.process, awaited.processes or ())
            return [Edge("child", tuple(children), certain=True)] if children else "active"
        if awaited.type in ("future", "task"):
            return self._future_edges(node, wait, awaited)
        is_queue = awaited.type == "queue"
        reason = (
            _QUEUE_REASONS.get(awaited.operation) if is_queue else _OTHER_REASONS.get(awaited.type)
        )
        if reason is None:
            return "active"
        if reason in ("lock", "import", "semaphore"):
            return self._lock_edges(node, awaited, reason)
        if reason == "event" and stack_patterns.waits_for_own_caller(node):
            return [Edge(reason, (node,), certain=True, blocks_work=True)]
        if reason == "put" or (reason in _POOL_NAMES and _is_resource_pool(awaited, reason)):
            return self._inferred_edges(node, awaited, reason, awaited.id, blocks_work=True)
        if state := _idle_state(node, wait, awaited):
            return state
        return self._inferred_edges(node, awaited, reason, awaited.id, blocks_work=False)

    def _lock_edges(self, node: Node, awaited: AwaitedObject, reason: Reason) -> State | list[Edge]:
        holders = self._index.holders(node.process, awaited.id)
        if holders and stack_patterns.is_idle_in_pool(node):  # idle workers queue for a lock
            return "idle"
        if holders:
            wakers, certain = zip(*holders, strict=True)
            return [Edge(reason, wakers, all(certain) and reason != "semaphore", blocks_work=True)]
        if awaited.owner_is_gone:
            return [Edge(reason, (), certain=True, blocks_work=True)]
        if reason == "import":
            return "active"
        edges = self._inferred_edges(
            node, awaited, reason, awaited.id, blocks_work=reason == "lock"
        )
        if awaited.is_shared and reason == "lock" and not isinstance(edges, str):
            # A reference search shows for certain whether a process holds a lock that it can reach.
            # So only the unsearched ones can still be the holder.
            unsearched = tuple(waker for waker in edges[0].wakers if waker.stack.can_end is None)
            return [edges[0]._replace(wakers=unsearched)]
        is_alone = len(self._index.in_process(node.process)) == 1 and not awaited.is_shared
        if is_alone and reason == "lock" and not isinstance(edges, str):
            return [edge._replace(certain=True) for edge in edges]
        return edges

    def _future_edges(self, node: Node, wait: Wait, awaited: AwaitedObject) -> State | list[Edge]:
        index, process = self._index, node.process
        if awaited.processes is not None:
            workers = index.main_threads(process, awaited.processes)
            if workers is None or not node.is_observed:
                return "active"
            threads = [h for part in awaited.parts for h, _ in index.holders(process, part)]
            threads += filter(stack_patterns.feeds_queue, index.in_process(process))
            busy = (
                n
                for n in dict.fromkeys((*workers, *threads))
                if not stack_patterns.is_idle_in_pool(n)
            )
            return [Edge("pool-result", tuple(busy), certain=False)]
        edges = []
        for part in awaited.parts:
            if task := index.find(process, part):
                edges.append(Edge("task", (task,), certain=True))
            elif holders := index.holders(process, part):
                reason: Reason = "pool-worker" if awaited.is_queued else "future"
                edges.append(Edge(reason, tuple(holder for holder, _ in holders), certain=True))
            elif awaited.type == "future" and len(awaited.parts) == 1:  # the program will set it
                state = _idle_state(node, wait, awaited)
                return state or self._inferred_edges(
                    node, awaited, "future", part, blocks_work=False
                )
            elif not awaited.needs_all_parts:
                return "active"
        if awaited.needs_all_parts or len(edges) < 2:
            return edges or "active"
        wakers = dict.fromkeys(waker for edge in edges for waker in edge.wakers)
        return [Edge(edges[0].reason, tuple(wakers), certain=True)]

    def _inferred_edges(
        self, node: Node, awaited: AwaitedObject, reason: Reason, object_id: str, blocks_work: bool
    ) -> State | list[Edge]:
        """Return an edge whose wakers are the nodes that have code which could end the wait."""
        key = id(node.process), object_id, awaited.operation
        if key not in self._users:
            self._users[key] = self._find_users(node, awaited, object_id)
        if (found := self._users[key]) is None:
            return "active" if blocks_work else "listening"
        wakers, needs_reference_search = found
        if not blocks_work:  # a callback or a request handler could do it, and has no stack yet
            wakers = tuple(dict.fromkeys((*wakers, *self._find_listeners(node))))
        return [Edge(reason, wakers, False, blocks_work, needs_reference_search)]

    def _find_users(
        self, node: Node, awaited: AwaitedObject, object_id: str
    ) -> tuple[tuple[Node, ...], bool] | None:
        """Return the possible wakers, and whether the references of any have yet to be searched.

        Return None if there are too many wakers, or if the processes that share the object are
        unknown or were not all dumped.
        """
        processes = [node.process]
        if awaited.is_shared:
            groups = [self._index.in_related(node.process, p) for p in awaited.processes or ()]
            if not groups or not all(groups):
                return None
            processes = [group[0].process for group in groups if group]
        wakers: list[Node] = []
        is_lock = awaited.type == "lock"
        for process in processes:
            key = id(process), is_lock
            if key not in self._candidates:
                nodes = self._index.in_process(process)
                self._candidates[key] = _Candidates(
                    filter(_may_hold_lock, nodes) if is_lock else nodes
                )
            found = self._candidates[key].find(f"{awaited.operation} {object_id}", awaited.id)
            if found is None or len(wakers := wakers + found) > _MAX_WAKERS:
                return None
        return tuple(wakers), any(waker.stack.can_end is None for waker in wakers)

    def _find_listeners(self, node: Node) -> tuple[Node, ...]:
        """Return the threads of a node's process that may run new code at any time."""
        if id(node.process) not in self._listeners:
            nodes = self._index.in_process(node.process)
            has_sleeping_task = any(
                not n.thread and n.wait and n.wait.kind == "sleep" for n in nodes
            )
            self._listeners[id(node.process)] = tuple(
                other
                for other in nodes
                if other.thread and _may_run_callbacks(other, has_sleeping_task)
            )
        return self._listeners[id(node.process)]


class _Candidates:
    """Nodes by the waits that their code could end. Until it is searched, any Python code can."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._order = {node: number for number, node in enumerate(nodes)}
        self._unsearched: list[Node] = []
        self._by_token: dict[str, list[Node]] = {}
        for node in self._order:
            if node.stack.can_end is None and node.has_python_frames:
                self._unsearched.append(node)
            for token in node.stack.can_end or ():
                self._by_token.setdefault(token, []).append(node)
        self._waiter_counts = Counter(map(_awaited_id, self._unsearched))

    def find(self, token: str, object_id: str) -> list[Node] | None:
        """Return the nodes that could end a wait and are not in it, or None if very many could."""
        if len(self._unsearched) - self._waiter_counts[object_id] > _MAX_WAKERS:
            return None
        nodes = (*self._unsearched, *self._by_token.get(token, ()))
        return sorted(
            (n for n in nodes if _awaited_id(n) != object_id), key=self._order.__getitem__
        )


def _awaited_id(node: Node) -> str | None:
    return node.awaited_object.id if node.awaited_object else None


def _may_hold_lock(node: Node) -> bool:
    """Return whether a node can be a lock's holder.

    An idle event loop and `Condition.wait` cannot, although their code releases locks.
    """
    if node.thread and stack_patterns.runs_event_loop(node):
        return stack_patterns.blocks_event_loop(node)
    return not (node.awaited_object and node.awaited_object.type == "condition")


def _may_run_callbacks(node: Node, has_sleeping_task: bool) -> bool:
    wait = node.wait
    if wait and descriptors.takes_outside_input(node, wait):
        return not stack_patterns.is_idle_in_pool(node)
    if not node.has_python_frames:
        return node.has_woken or node.has_moved
    if not stack_patterns.runs_event_loop(node) or stack_patterns.blocks_event_loop(node):
        return node.has_moved and node.is_busy  # its references change too fast to rely on
    # A loop that has a timer, and no sleeping task to explain it, will run a callback.
    return wait is None or (bool(wait.has_timeout) and not has_sleeping_task)


def _is_resource_pool(awaited: AwaitedObject, reason: Reason) -> bool:
    """Return whether a wait is for something to borrow, such as a connection, and not for work."""
    return bool(re.search(_POOL_NAMES[reason], (awaited.name or "").rpartition(".")[2]))


def _idle_state(node: Node, wait: Wait, awaited: AwaitedObject) -> State | None:
    """Return the state of a node whose wait is a normal way of being idle, or else None."""
    if stack_patterns.is_idle_in_pool(node):
        return "idle"
    is_flag = awaited.type in ("event", "future", "condition")
    if wait.has_timeout and wait.kind != "sleep" and (wait.seconds or 0) <= SHORT_WAIT:
        if descriptors.has_failed_child(node.process) and not is_flag:
            return None
        polls_flag = is_flag and node.loop_kind == "retry"
        if polls_flag and awaited.name and not is_stop_request(awaited.name):
            return None
        is_periodic = is_flag and node.loop_kind in ("work", "endless")
        return "idle" if node.has_woken and not is_periodic else "active"
    # Event().wait() and `await Future()` are the usual ways to wait for ever.
    is_for_ever = awaited.name is None and (awaited.type == "event" or node.thread is None)
    if is_flag and (is_for_ever or is_stop_request(awaited.name or "") or wait.has_timeout):
        return "idle"
    is_for_signal = node.process.handles_signals and node.stack.tid == node.process.pid
    # A SimpleQueue is the one queue that a signal handler can safely add to.
    suits_handler = is_flag or awaited.class_name == "SimpleQueue"
    return "listening" if suits_handler and is_for_signal else None
