"""A model's tokenizer."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from ..._errors import Error
from .._extra import needed_for

if TYPE_CHECKING:
    import tokenizers

# So many characters take a few milliseconds.
_LONG_TEXT = 10_000


class Tokenizer:
    def __init__(self, read_source: Callable[[], bytes]) -> None:
        self._read_source = read_source

    @property
    def source(self) -> bytes:
        """Its `tokenizer.json`, which is too large to keep."""
        return self._read_source()

    @cached_property
    def backend(self) -> "tokenizers.Tokenizer":
        with needed_for("text"):
            import tokenizers
        try:
            backend = tokenizers.Tokenizer.from_buffer(self.source)
        except ValueError as error:
            raise Error(f"the model's tokenizer cannot be read: {error}") from None
        # Parsing frees about half of what it takes, in holes that glibc would keep resident.
        ctypes.CDLL(None).malloc_trim(0)
        # A file may ask for these, which would change a prompt without a word.
        backend.no_truncation()
        backend.no_padding()
        return backend

    @cached_property
    def added_tokens(self) -> "dict[int, tokenizers.AddedToken]":
        """Those that are matched in the text before the rest is split."""
        return dict(self.backend.get_added_tokens_decoder())

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        return {id: token.content for id, token in self.added_tokens.items() if token.special}

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Special tokens that the text spells count as such."""
        require_unicode(text)
        if len(text) < _LONG_TEXT:
            return list(self.backend.encode(text, add_special_tokens=add_special_tokens).ids)
        # This lets other threads run meanwhile, but starts a pool of its own.
        (encoding,) = self.backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def decode(self, ids: list[int]) -> str:
        """Special tokens are spelled out."""
        return str(self.backend.decode(ids, skip_special_tokens=False))


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        raise Error(
            f"the text is not valid Unicode: it holds the lone surrogate U+{code:04X}", "usage"
        ) from None
