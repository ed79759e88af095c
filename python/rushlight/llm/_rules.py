"""The settings of a generation config that rule tokens out by what came before them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._options import list_end_tokens

_SETTINGS = (
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "bad_words_ids",
)


def has_rules(config: Mapping[str, Any]) -> bool:
    # For a forced token, 0 is an id like any other.
    return any(
        name in config if name.startswith("forced") else config.get(name) for name in _SETTINGS
    )


class Rules:
    """A constraint for the engine. Lengths count the prompt, as they do in `transformers`."""

    def __init__(self, config: Mapping[str, Any], prompt: Sequence[int], longest: int) -> None:
        self._config, self._tokens, self._longest = config, list(prompt), longest
        self._ends = list_end_tokens(config)
        least_new = config.get("min_new_tokens")
        self._shortest = len(prompt) + least_new if least_new else config.get("min_length", 0)

    def fill_mask(self, mask: NDArray[np.int32]) -> None:
        allowed = np.zeros(mask.size * 32, bool)
        if forced := self._list_forced():
            allowed[list(forced)] = True
        else:
            allowed[:] = True
            allowed[list(self._list_banned())] = False
        mask[:] = np.packbits(allowed, bitorder="little").view("<i4")

    def accept(self, token: int) -> bool:
        self._tokens.append(token)
        return False

    def _list_forced(self) -> Collection[int]:
        forced = None
        if len(self._tokens) == 1:
            forced = self._config.get("forced_bos_token_id")
        if len(self._tokens) == self._longest - 1:
            forced = self._config.get("forced_eos_token_id", forced)
        return [forced] if isinstance(forced, int) else forced or ()

    def _list_banned(self) -> Iterable[int]:
        tokens = self._tokens
        if len(tokens) < self._shortest:
            yield from self._ends
        phrases = [*self._config.get("bad_words_ids", ())]
        phrases = [each for each in phrases if len(each) > 1 or each[0] not in self._ends]
        if size := self._config.get("no_repeat_ngram_size"):
            phrases += (tokens[start : start + size] for start in range(len(tokens) - size + 1))
        for *beginning, last in phrases:
            if tokens[max(len(tokens) - len(beginning), 0) :] == beginning:
                yield last
