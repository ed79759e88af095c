"""Turns tokens into text as they come."""

from collections.abc import Collection, Sequence

from .tokenizer import Tokenizer

# What decoding gives for bytes that are not, or not yet, a whole character.
_REPLACEMENT = "\ufffd"
# A character has at most four bytes, so after this many tokens without one, none will come of them.
_MOST_WAITING = 16


class Detokenizer:
    """Gives the text that each token adds, in whole characters.

    A token's text depends on those before it, as decoders drop the space that starts a text. So
    each is decoded in a short window, which starts with tokens whose text has been given.
    """

    def __init__(
        self, tokenizer: Tokenizer, prompt: Sequence[int] = (), shown: Collection[int] = ()
    ) -> None:
        """The text continues the `prompt`. Special tokens have none, unless they are `shown`."""
        self._tokenizer = tokenizer
        self._hidden = tokenizer.special_tokens.keys() - shown
        self._window: list[int] = []
        # The tokens in the window before the latest whole character ended, and the characters of
        # the window that have been given.
        self._settled = self._given = 0
        self._waiting = 0
        for token in prompt[-_MOST_WAITING:]:
            self.add(token)

    def add(self, token: int) -> str:
        # Many models have more logits than their tokenizers have tokens.
        if token in self._hidden or self._tokenizer.backend.id_to_token(token) is None:
            return ""
        self._window.append(token)
        text = self._tokenizer.decode(self._window)
        if not text.endswith(_REPLACEMENT) or self._waiting == _MOST_WAITING:
            return self._settle(text)
        piece = text.rstrip(_REPLACEMENT)[self._given :]
        self._given += len(piece)
        self._waiting = 0 if piece else self._waiting + 1
        return piece

    def finish(self) -> str:
        """A character that was left unfinished."""
        return self._tokenizer.decode(self._window)[self._given :]

    def _settle(self, text: str) -> str:
        piece = text[self._given :]
        del self._window[: self._settled]
        self._settled, self._waiting = len(self._window), 0
        self._given = len(self._tokenizer.decode(self._window))
        return piece


class StopStrings:
    """Cuts a text before the first of some strings, and holds back whatever may begin one."""

    def __init__(self, strings: Collection[str]) -> None:
        self._strings = strings
        self._held = ""
        self.was_found = False

    def add(self, piece: str) -> str:
        if not self._strings:
            return piece
        text = self._held + piece
        if places := [place for string in self._strings if (place := text.find(string)) >= 0]:
            self._held, self.was_found = "", True
            return text[: min(places)]
        end = min((_find_beginning(text, string) for string in self._strings), default=len(text))
        self._held = text[end:]
        return text[:end]

    def finish(self) -> str:
        return self._held


def _find_beginning(text: str, string: str) -> int:
    """The first place from which the rest of the text begins the string, or else its end."""
    place = text.find(string[0])
    while place >= 0 and not string.startswith(text[place:]):
        place = text.find(string[0], place + 1)
    return len(text) if place < 0 else place
