"""The arrays that hold the state of all sequences, and which of their rows are free."""

import contextlib
import heapq
import math
import mmap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._errors import Error
from .._description import Pool

_HUGE_PAGE_BYTES = 2 << 20


def measure_row(pools: Iterable[Pool]) -> int:
    """In bytes."""
    return sum(math.prod(pool.sizes) * np.dtype(pool.dtype).itemsize for pool in pools)


def find_spare_memory(device: str) -> int:
    """A GPU's free bytes, or those that the machine, the cgroup and `ulimit -v` leave."""
    if device != "cpu":
        return _native.get_free_gpu_memory(device)
    with open("/proc/self/statm") as sizes:
        resident = int(sizes.read().split()[1]) * mmap.PAGESIZE
    return max(_native.get_memory_limit() - resident, 0)


class Rows:
    """The pools of one kind. On the CPU, they are only address space until a row is written.

    A row is *warm* from its first use until its memory goes back to the system. Warm rows are
    given out first, and the lowest of those, so the memory in use stays dense.
    """

    def __init__(self, pools: Sequence[Pool], count: int, first: int, device: str) -> None:
        """It gives out `count` rows, from the number `first` on."""
        self.count, self.used_count = count, 0
        self._maps: list[tuple[mmap.mmap, int]] = []
        self.arrays: list[Any] = [
            self._reserve(pool, first + count)
            if device == "cpu"
            else _native.DeviceArray.zeros((first + count, *pool.sizes), pool.dtype, device)
            for pool in pools
        ]
        self._untouched = first
        # Heaps of the free rows below `_untouched`.
        self._warm: list[int] = []
        self._cold: list[int] = []

    def _reserve(self, pool: Pool, count: int) -> NDArray[Any]:
        row_bytes = measure_row([pool])
        # With a whole number of huge pages, Linux aligns the start to one.
        size = (count * row_bytes // _HUGE_PAGE_BYTES + 1) * _HUGE_PAGE_BYTES
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            message = f"cannot reserve {size >> 20} MiB for the cache: {error.strerror}"
            raise Error(message, "out_of_memory") from None
        # Slots come in many small pools, each of which a huge page would round up.
        is_dense = pool.kind != "slots" or row_bytes >= _HUGE_PAGE_BYTES
        with contextlib.suppress(OSError):  # A kernel may have no huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE if is_dense else mmap.MADV_NOHUGEPAGE)
        self._maps.append((memory, row_bytes))
        return np.ndarray((count, *pool.sizes), pool.dtype, memory)

    @property
    def warm_count(self) -> int:
        return self.used_count + len(self._warm)

    def take(self) -> int:
        assert self.used_count < self.count
        self.used_count += 1
        if free := self._warm or self._cold:
            return heapq.heappop(free)
        self._untouched += 1
        return self._untouched - 1

    def give_back(self, rows: Iterable[int]) -> None:
        for row in rows:
            heapq.heappush(self._warm, row)
            self.used_count -= 1

    def cool(self, most_warm: int) -> None:
        """Returns the memory of the highest free rows to the system, down to so many warm rows."""
        if self.warm_count <= most_warm or not self._warm:
            return
        self._warm.sort()
        kept = max(most_warm - self.used_count, 0)
        self._cold = sorted(self._cold + self._warm[kept:])
        del self._warm[kept:]
        breaks = np.flatnonzero(np.diff(self._cold) > 1) + 1
        for run in np.split(np.array(self._cold), breaks):
            for memory, row_bytes in self._maps:
                start = -(-int(run[0]) * row_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
                end = (int(run[-1]) + 1) * row_bytes // mmap.PAGESIZE * mmap.PAGESIZE
                if start < end:
                    memory.madvise(mmap.MADV_DONTNEED, start, end - start)
