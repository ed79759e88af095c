"""`rushlight chat`."""

import contextlib
import sys
import time
from argparse import Namespace
from collections.abc import Iterator

from ..._errors import Error
from .._console import report
from .._model import Model
from .flags import get_options, load_model
from .output import Answer, write


class _Conversation:
    """Each turn's prompt starts with the last one, so the engine reuses its pages."""

    def __init__(self, model: Model, flags: Namespace) -> None:
        self._model, self._template = model, model.get_template()
        self._options = get_options(flags)
        self._system = [] if flags.system is None else [{"role": "system", "content": flags.system}]
        self._turns: list[dict[str, str]] = []

    def answer(self, line: str, load_ms: float | None) -> None:
        """With `load_ms`, it prints JSON."""
        message = {"role": "user", "content": line}
        prompt = self._make_room(message)
        completion = self._model.submit(prompt, self._options, template=self._template)
        answer = Answer(completion)
        try:
            if load_ms is None:
                answer.print()
            else:
                answer.print_json(load_ms)
        finally:
            self._turns += [message, {"role": "assistant", "content": answer.text}]
        is_full = completion.usage.prompt_tokens + len(answer.tokens) >= self._model.context
        if is_full and completion.finish_reason == "length":
            report(f"note: the answer is cut off by the context of {self._model.context} tokens")

    def _make_room(self, message: dict[str, str]) -> list[int]:
        """Gives the prompt, without as many of the oldest turns as leave room for an answer."""
        context = self._model.context
        room = min(self._options.get("max_tokens") or context, max(context // 4, 1))
        for first in range(0, len(self._turns) + 1, 2):
            prompt = self._template.encode([*self._system, *self._turns[first:], message])
            if len(prompt) + room <= context:
                break
        if len(prompt) >= context:
            raise Error(
                f"the message takes {len(prompt)} tokens, which leaves no room in the context of "
                f"{context}"
            )
        if first:
            del self._turns[:first]
            oldest = "exchange is" if first == 2 else f"{first // 2} exchanges are"
            report(f"note: the context of {context} tokens is full, so the oldest {oldest} dropped")
        return prompt


def _read_typed_lines() -> Iterator[str]:
    # Importing it gives `input` its editing and history. Not every Python has it.
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401
    report("Ctrl-C stops an answer, and Ctrl-D ends the chat")
    while True:
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except UnicodeDecodeError as error:
            report(f"error: that line is not {error.encoding.upper()}")
        except (EOFError, KeyboardInterrupt):
            return write("\n")


def _read_piped_lines() -> Iterator[str]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise Error(f"line {number} of standard input is not UTF-8") from None


def chat(flags: Namespace) -> None:
    if not (sys.stdin and sys.stdout):
        raise Error("standard input or output is closed")
    start = time.perf_counter()
    conversation = _Conversation(load_model(flags), flags)
    load_ms = 1000 * (time.perf_counter() - start) if flags.json else None
    is_typed = sys.stdin.isatty()
    for line in filter(str.strip, _read_typed_lines() if is_typed else _read_piped_lines()):
        try:
            conversation.answer(line, load_ms)
        except KeyboardInterrupt:
            if not is_typed:
                raise
        except Error as error:
            if not (is_typed and sys.stdout.isatty()):
                raise
            report(f"error: {error}")
