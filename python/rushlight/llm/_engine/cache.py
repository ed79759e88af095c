"""Lends pages and slots to sequences, and keeps the prefixes that later ones may reuse."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..._errors import Error
from .._description import Description
from .chunking import Cuts
from .pools import Rows, measure_row
from .runner import SPARE_PAGE, Place, count_pages

# Snapshots of recurrent state take no more than this, but one is always kept.
_SNAPSHOT_BYTES = 256 << 20


@dataclass(eq=False)
class _Node:
    """A block of tokens that follows those of its ancestors. A root stands for a source."""

    # The block's tokens, or the source's bytes: never just a hash of them.
    key: Hashable
    # The dict that holds it under that key.
    siblings: "dict[Hashable, _Node]"
    rows: Rows
    pages: list[int]
    children: "dict[Hashable, _Node]" = field(default_factory=dict)
    users: int = 0
    # For a root, whether `encode` has filled its pages.
    is_encoded: bool = False


@dataclass
class Lease(Place):
    # From the root on, the nodes whose pages it shares. Its other pages are its own.
    path: list[_Node] = field(default_factory=list)


class Cache:
    """Nodes that no sequence uses are *idle*, and go in the order of their last use.

    Idle nodes hold at most `reuse_tokens`, or as many as the longest prompt so far. Past that size
    the pools grow only once none is left, so keeping them adds little to the peak of memory.
    """

    def __init__(
        self,
        description: Description,
        block_size: int,
        context: int,
        max_batch: int,
        most_bytes: int,
        reuse_tokens: int,
        device: str,
    ) -> None:
        self._page_size, self._block_size = description.page_size, block_size
        self._block_pages = block_size // self._page_size
        self._reuse_pages = count_pages(reuse_tokens, self._page_size)
        self._may_reuse = reuse_tokens > 0

        pools = {
            kind: [pool for pool in description.pools if pool.kind == kind]
            for kind in ("slots", "source_pages", "pages")
        }

        def reserve(kind: str, least: int, wanted: int, share: float, first: int) -> Rows:
            """At least `least` rows, and more if that share of the bytes still left allows."""
            nonlocal most_bytes
            row_bytes = measure_row(pools[kind])
            count = max(least, min(wanted, int(most_bytes * share) // max(row_bytes, 1)))
            most_bytes -= count * row_bytes
            if most_bytes < 0:
                message = f"the cache needs {-most_bytes} more bytes to hold one sequence"
                raise Error(message, "out_of_memory")
            return Rows(pools[kind], count if row_bytes else wanted, first, device)

        def reserve_pages(kind: str, least: int, length: int, share: float) -> Rows:
            wanted = max_batch * count_pages(length, self._page_size) + self._reuse_pages
            return reserve(kind, count_pages(least, self._page_size), wanted, share, SPARE_PAGE + 1)

        source = description.source
        source_length = source.length if source else 0
        least_source = source_length if source and source.feature_sizes else min(source_length, 1)
        self._slots = reserve("slots", 1, max_batch, 0.5, 0)
        self._source_pages = reserve_pages("source_pages", least_source, source_length, 0.5)
        self._pages = reserve_pages("pages", 1, context, 1)
        self.is_recurrent = bool(pools["slots"])
        self.context = min(context, self._pages.count * self._page_size)
        self.longest_source = min(source_length, self._source_pages.count * self._page_size)
        arrays = {
            "slots": iter(self._slots.arrays),
            "source_pages": iter(self._source_pages.arrays),
            "pages": iter(self._pages.arrays),
        }
        self.pools = [next(arrays[pool.kind]) for pool in description.pools]

        self._roots: dict[Hashable, _Node] = {}
        # The least recently used comes first, and a node comes after all its descendants.
        self._idle: OrderedDict[_Node, None] = OrderedDict()
        self._idle_pages = {self._pages: 0, self._source_pages: 0}
        # The recurrent state at the ends of some nodes, in the same order.
        self._snapshots: OrderedDict[_Node, list[NDArray[Any]]] = OrderedDict()
        affordable = _SNAPSHOT_BYTES // max(measure_row(pools["slots"]), 1)
        self._most_snapshots = max(1, min(reuse_tokens // block_size, affordable))

    @property
    def held_pages(self) -> int:
        """The number that sequences are using."""
        return sum(rows.used_count - idle for rows, idle in self._idle_pages.items())

    def open(self, source: NDArray[Any] | None, source_length: int) -> Lease | None:
        """A lease that holds no tokens yet, or None if there is no room."""
        if self._slots.used_count == self._slots.count:
            return None
        key = None if source is None else source.tobytes()
        if key not in self._roots:
            count = count_pages(source_length, self._page_size)
            if count > self._count_available(self._source_pages):
                return None
            pages = self._take(self._source_pages, count)
            self._add(self._roots, key, self._source_pages, pages)
        root = self._roots[key]
        lease = Lease(slot=self._slots.take(), source_length=source_length, source_pages=root.pages)
        self._join(lease, root)
        return lease

    def grow(self, lease: Lease, length: int, headroom: int = 0) -> bool:
        """Gives it pages for so many tokens, unless fewer than `headroom` would be left."""
        count = count_pages(length, self._page_size) - len(lease.pages)
        if count > 0:
            if count + headroom > self._count_available(self._pages):
                return False
            lease.pages += self._take(self._pages, count)
        return True

    def skip_ahead(self, lease: Lease, tokens: list[int], cuts: Cuts) -> None:
        """Moves it to the end of the longest prefix that is kept, if that lies ahead."""
        found, usable = [lease.path[-1]], 0
        start = end = (len(lease.path) - 1) * self._block_size
        while node := found[-1].children.get(tuple(tokens[end : end + self._block_size])):
            found.append(node)
            end += self._block_size
            has_state = not self.is_recurrent or node in self._snapshots
            if end > lease.start and has_state and cuts.may_resume_at(end):
                usable = len(found) - 1
        if not usable:
            return
        for node in found[1 : usable + 1]:
            self._share(lease, node)
        if self.is_recurrent:
            self._snapshots.move_to_end(found[usable])
            for array, state in zip(
                self._slots.arrays, self._snapshots[found[usable]], strict=True
            ):
                array[lease.slot] = state
        lease.start = start + usable * self._block_size

    def publish(self, lease: Lease, tokens: list[int], cuts: Cuts) -> None:
        """Lets others share the whole blocks that `prefill` has written for it."""
        if not self._may_reuse:
            return
        while (end := len(lease.path) * self._block_size) <= min(lease.start, cuts.shared_end):
            siblings, key = lease.path[-1].children, tuple(tokens[end - self._block_size : end])
            if key in siblings:
                self._share(lease, siblings[key])
            else:
                pages = lease.pages[self._locate_next_block(lease)]
                self._join(lease, self._add(siblings, key, self._pages, pages))
            if self.is_recurrent and end == lease.start:
                state = [array[lease.slot].copy() for array in self._slots.arrays]
                self._snapshots[lease.path[-1]] = state
                self._snapshots.move_to_end(lease.path[-1])
                if len(self._snapshots) > self._most_snapshots:
                    self._snapshots.popitem(last=False)

    def close(self, lease: Lease) -> None:
        self._slots.give_back([lease.slot])
        self._pages.give_back(lease.pages[self._locate_next_block(lease).start :])
        for node in reversed(lease.path):
            node.users -= 1
            if not node.users:
                self._idle[node] = None
                self._idle_pages[node.rows] += len(node.pages)
        if self._may_reuse:
            longest = max(self._locate_next_block(lease).start, len(lease.source_pages))
            self._reuse_pages = max(self._reuse_pages, longest)
        while max(self._idle_pages.values()) > self._reuse_pages:
            self._evict()

    def cool(self) -> None:
        """Returns to the system what a burst of requests has left."""
        self._slots.cool(1)
        self._pages.cool(self._reuse_pages)
        self._source_pages.cool(self._reuse_pages)

    def _locate_next_block(self, lease: Lease) -> slice:
        """The place in its pages of the first block that it does not share."""
        first = (len(lease.path) - 1) * self._block_pages
        return slice(first, first + self._block_pages)

    def _add(
        self, siblings: dict[Hashable, _Node], key: Hashable, rows: Rows, pages: list[int]
    ) -> _Node:
        node = siblings[key] = _Node(key, siblings, rows, pages)
        return node

    def _join(self, lease: Lease, node: _Node) -> None:
        if node in self._idle:
            del self._idle[node]
            self._idle_pages[node.rows] -= len(node.pages)
        node.users += 1
        lease.path.append(node)

    def _share(self, lease: Lease, node: _Node) -> None:
        """Puts the node's pages in place of any that the lease has for that block."""
        block = self._locate_next_block(lease)
        self._pages.give_back(lease.pages[block])
        lease.pages[block] = node.pages
        self._join(lease, node)

    def _count_available(self, rows: Rows) -> int:
        return rows.count - rows.used_count + self._idle_pages[rows]

    def _take(self, rows: Rows, count: int) -> list[int]:
        most_used = min(max(rows.warm_count, self._reuse_pages), rows.count)
        while rows.used_count + count > most_used and self._idle_pages[rows]:
            self._evict()
        return [rows.take() for _ in range(count)]

    def _evict(self) -> None:
        node, _ = self._idle.popitem(last=False)
        del node.siblings[node.key]
        self._snapshots.pop(node, None)
        self._idle_pages[node.rows] -= len(node.pages)
        node.rows.give_back(node.pages)
