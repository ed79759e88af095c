"""Where a prompt is cut into the pieces that `prefill` takes.

The cuts must change no bit of a result. Attention gives a row the same bits in any piece of at
least a page, so a prompt may be cut, and resumed, wherever such pieces cover the rest of it.
Recurrent state depends on every cut, so there the cuts are *fixed*: the prompt is a run of blocks
that are all cut alike, and then a tail whose cuts follow from its length.
"""

from bisect import bisect_right
from collections.abc import Sequence

from .._description import Description

# Longer blocks would run a little faster, and leave less of a prefix to reuse.
_FIXED_BLOCK = 256


def _find_sums(lengths: Sequence[int], most: int) -> int:
    """Bit n of the result tells whether pieces of these lengths can add up to n."""
    sums, all_bits = 1, (2 << most) - 1
    for length in lengths:
        if length > most:
            break
        if not sums >> length & 1:
            shift = length
            while shift <= most:
                sums = (sums | sums << shift) & all_bits
                shift *= 2
    return sums


def _choose_fixed_block(lengths: Sequence[int], page_size: int) -> int:
    """A whole number of pages that pieces can cover, and one piece if it can."""
    most = max(_FIXED_BLOCK, lengths[0] * page_size)
    sums = _find_sums(lengths, most)
    sizes = [size for size in range(page_size, most + 1, page_size) if sums >> size & 1]
    sizes = [size for size in sizes if size in lengths] or sizes
    return sizes[max(bisect_right(sizes, _FIXED_BLOCK) - 1, 0)]


class Chunker:
    """What holds for all prompts of one model."""

    def __init__(self, description: Description, takes_whole_prompts: bool) -> None:
        self.page_size, self.lengths = description.page_size, description.chunk_lengths
        self.takes_whole_prompts = takes_whole_prompts
        long_lengths = [each for each in self.lengths if each >= self.page_size]
        # Those for a prompt of at least a page.
        self.usual_lengths = long_lengths or self.lengths
        is_recurrent = any(pool.kind == "slots" for pool in description.pools)
        self.has_fixed_cuts = bool(self.lengths) and (is_recurrent or not long_lengths)
        # Prefixes are shared in blocks of so many tokens.
        self.block_size = self.page_size
        if self.has_fixed_cuts:
            self.block_size = _choose_fixed_block(self.usual_lengths, self.page_size)


class Cuts:
    """The ways in which a prompt of one length may be cut."""

    def __init__(self, chunker: Chunker, length: int) -> None:
        self._chunker, self._length = chunker, length
        self._lengths = chunker.usual_lengths if length >= chunker.page_size else chunker.lengths
        if chunker.takes_whole_prompts:
            self._lengths = [length]
        self._sums = _find_sums(self._lengths, length)

        # Tokens from here on go through `decode`.
        self.end = self._sums.bit_length() - 1
        # Up to here, the state is what any other prompt with these tokens would have.
        self.shared_end = 0 if chunker.takes_whole_prompts else self.end
        if chunker.has_fixed_cuts:
            starts = reversed(range(0, self.end + 1, chunker.block_size))
            self.shared_end = next(start for start in starts if self._covers(self.end - start))

    def _covers(self, count: int) -> bool:
        return bool(self._sums >> count & 1)

    def choose_piece(self, start: int, limit: int | None = None) -> int:
        """Of the pieces whose rest others cover, the longest within the limit, or the shortest."""
        rest = self.end - start
        if self._chunker.has_fixed_cuts:
            limit = None
            if start < self.shared_end:
                rest = self._chunker.block_size - start % self._chunker.block_size
        within = bisect_right(self._lengths, min(limit or rest, rest))
        candidates = (*reversed(self._lengths[:within]), *self._lengths[within:])
        return next(length for length in candidates if self._covers(rest - length))

    def may_resume_at(self, start: int) -> bool:
        """The last token always runs, for its logits."""
        return start <= self.shared_end and start < self._length and self._covers(self.end - start)
