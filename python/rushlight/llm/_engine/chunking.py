"""Where a prompt is cut into the pieces that `prefill` takes.

The cuts must change no bit of a result. Attention gives a row the same bits in any piece of at
least a page, so a prompt may be cut, and resumed, wherever such pieces cover the rest of it.
Recurrent state depends on every cut, so there the pieces follow from the prompt's length alone.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

from .._description import Description

# The length of the pieces where cuts are fixed. A prefix is then reused in steps of as many tokens.
_FIXED_PIECE = 256


class Chunker:
    """What holds for all prompts of one model."""

    def __init__(self, description: Description, takes_whole_prompts: bool) -> None:
        self.page_size, self.lengths = description.page_size, description.chunk_lengths
        self.long_lengths = [each for each in self.lengths if each >= self.page_size]
        self.takes_whole_prompts = takes_whole_prompts

        # The length of all pieces but the last few, if the cuts are fixed.
        self.stride: int | None = None
        is_recurrent = any(pool.kind == "slots" for pool in description.pools)
        if self.lengths and (is_recurrent or not self.long_lengths):
            usable = self.long_lengths or self.lengths
            aligned = [each for each in usable if each % self.page_size == 0] or usable
            self.stride = aligned[max(bisect_right(aligned, _FIXED_PIECE) - 1, 0)]
        # Prefixes are shared in blocks of so many tokens.
        self.block_size = math.lcm(self.page_size, self.stride or 1)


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


class Cuts:
    """The ways in which a prompt of one length may be cut."""

    def __init__(self, chunker: Chunker, length: int) -> None:
        self._stride = chunker.stride
        if chunker.takes_whole_prompts:
            self._lengths: Sequence[int] = [length]
        elif length >= chunker.page_size and chunker.long_lengths:
            self._lengths = chunker.long_lengths
        else:
            self._lengths = chunker.lengths
        self._sums = _find_sums(self._lengths, length)
        self._length = length

        # Tokens from here on go through `decode`.
        self.end = self._sums.bit_length() - 1
        # Up to here, the state is what any other prompt with these tokens would have.
        self.shared_end = 0 if chunker.takes_whole_prompts else self.end
        if self._stride:
            self.shared_end = 0
            while self.shared_end < self.end and self.choose_piece(self.shared_end) == self._stride:
                self.shared_end += self._stride

    def choose_piece(self, start: int, limit: int | None = None) -> int:
        """Of the pieces whose rest others cover, the longest within the limit, or the shortest."""
        rest = self.end - start
        within = bisect_right(self._lengths, min(self._stride or limit or rest, rest))
        for length in (*reversed(self._lengths[:within]), *self._lengths[within:]):
            if self._sums >> (rest - length) & 1:
                return length
        raise AssertionError(f"no piece starts at {start} of {self._length} tokens")

    def may_resume_at(self, start: int) -> bool:
        """The last token always runs, for its logits."""
        is_inside = start <= self.shared_end and start < self._length
        return is_inside and bool(self._sums >> (self.end - start) & 1)
