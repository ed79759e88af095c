"""Prints a model's answer."""

import json
import os

from ..._errors import Error
from .._completion import Completion, Token
from .._console import make_printable


def write(text: str) -> None:
    """It keeps no buffer, which Python would fail to flush at exit once the reader has gone."""
    unwritten = make_printable(text).encode()
    try:
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}") from None


class Answer:
    """It holds the tokens so far if Ctrl-C ends `print` early."""

    def __init__(self, completion: Completion) -> None:
        self._completion = completion
        self.tokens: list[Token] = []

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    def print(self, as_ids: bool = False) -> None:
        try:
            for token in self._completion:
                write(f"{' ' if self.tokens else ''}{token.id}" if as_ids else token.text)
                self.tokens.append(token)
        finally:
            self._completion.cancel()
            write("\n")

    def print_json(self, load_ms: float) -> None:
        try:
            self.tokens.extend(self._completion)
        finally:
            self._completion.cancel()
        usage = self._completion.usage
        fields = {
            "text": self.text,
            "tokens": [token.id for token in self.tokens],
            "finish_reason": self._completion.finish_reason,
            "prompt_tokens": usage.prompt_tokens,
            "cached_tokens": usage.cached_tokens,
            "load_ms": round(load_ms, 3),
            "prefill_ms": round(usage.prefill_ms, 3),
            "decode_ms": round(usage.decode_ms, 3),
        }
        write(json.dumps(fields).replace("\x7f", "\\u007f") + "\n")
