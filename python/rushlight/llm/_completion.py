"""The tokens of one call of `generate` or `chat`, with their text."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ._engine import Choice, FinishReason, Generation, Usage
from ._text.streaming import Detokenizer, StopStrings


class Token(NamedTuple):
    id: int
    # Empty for a special token, and while a character or a stop string may be unfinished. A later
    # token then brings what was held back.
    text: str
    # These two need the option `logprobs`. The second has ids, the likeliest first.
    logprob: float | None = None
    top_logprobs: Sequence[tuple[int, float]] = ()


class Completion:
    """An iterator that runs the model as far as it is read. Dropping it frees its memory."""

    def __init__(
        self,
        generation: Generation,
        detokenizer: Detokenizer | None,
        stop_tokens: Collection[int],
        stop_strings: Collection[str],
    ) -> None:
        self._generation, self._detokenizer = generation, detokenizer
        self._stop_tokens = stop_tokens
        self._stop_strings = StopStrings(stop_strings)

    def __iter__(self) -> "Completion":
        return self

    def __next__(self) -> Token:
        if self._stop_strings.was_found:
            raise StopIteration
        return self._make_token(next(self._generation))

    def take(self) -> list[Token]:
        """The tokens that are ready, for a caller that steps the engine itself."""
        choices = self._generation.take()
        return [self._make_token(each) for each in choices if not self._stop_strings.was_found]

    def cancel(self) -> None:
        self._generation.cancel()

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until the last token has been read."""
        return "stop" if self._stop_strings.was_found else self._generation.finish_reason

    @property
    def error(self) -> Exception | None:
        """What iterating raises, if the reason is "error"."""
        return self._generation.error

    @property
    def usage(self) -> Usage:
        return self._generation.usage

    def _make_token(self, choice: Choice) -> Token:
        text = ""
        if self._detokenizer:
            if choice.id not in self._stop_tokens:
                text = self._detokenizer.add(choice.id)
            if choice.finish_reason:
                text += self._detokenizer.finish()
            text = self._stop_strings.add(text)
            if self._stop_strings.was_found:
                self._generation.cancel()
            elif choice.finish_reason:
                text += self._stop_strings.finish()
        return Token(choice.id, text, choice.logprob, choice.top_logprobs)
