"""Learns how a model writes calls, by having its template write some."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...._errors import Error
from ..._text.messages import Message

# In the pieces of a format, these stand for the function's name, and for a call's id or number.
NAME, ID = "\U0010fff0", "\U0010fff1"
QUOTES = "'", '"'
# While a format is learnt, each added token is one character from here on, so no cut splits one.
_FIRST_TOKEN = 0xF0000

# Takes messages, tools, and whether to begin the assistant's turn.
Render = Callable[[Sequence[Message], Sequence[Mapping[str, Any]], bool], str]


@dataclass(frozen=True)
class Value:
    """What stands between an argument's key and its value, and after the value."""

    before: str
    after: str


@dataclass(frozen=True)
class Pairs:
    """Arguments that are written one by one, and not as a JSON object."""

    # Before the first key, and before each later one.
    first: str
    link: str
    # A string is written as it is, and any other value as a literal.
    string: Value
    other: Value
    # After the last value, and in place of all this where there is no argument.
    last: str
    none: str


@dataclass(frozen=True)
class CallFormat:
    """A reply is: lead, opening, calls with `between` them, closing.

    A call is its function's name, the `head`, and its arguments.
    """

    opening: str
    head: str
    # None if the model makes only one call at a time.
    between: str | None
    closing: str
    pairs: Pairs | None = None
    # What the template puts at the start of any reply, such as empty reasoning.
    lead: str = ""

    def list_pieces(self) -> list[str]:
        pieces = [self.opening, self.head, self.between or "", self.closing]
        if pairs := self.pairs:
            pieces += [pairs.first, pairs.link, pairs.last, pairs.none]
            pieces += [
                pairs.string.before,
                pairs.string.after,
                pairs.other.before,
                pairs.other.after,
            ]
        return pieces


_QUESTION, _ANSWER, _RESULT = "Zq1question", "Zq2answer", "Zq3result"
_FUNCTIONS, _IDS = ("zq4first", "zq5second"), ("Zq6callid", "Zq7callid")
# In the order of their keys, as some templates sort them. Each kind of value comes last once.
_ARGUMENTS = {"zka": "zva", "zkb": 8181, "zkc": "zvc"}
_NUMBER_LAST = {"zka": "zva", "zkb": 8181}
_AWKWARD = 'z<&"\nz'
_PROPERTIES = {
    key: {"type": "string" if isinstance(value, str) else "integer", "description": "z"}
    for key, value in _ARGUMENTS.items()
}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": []}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "z", "parameters": _SCHEMA}}
    for name in _FUNCTIONS
]
_ASKING: Message = {"role": "user", "content": _QUESTION}


class _Unknown(Exception):
    """The template writes no calls, or none that a CallFormat describes."""


def _make_turn(*calls: Mapping[str, Any]) -> Message:
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in zip(_IDS, _FUNCTIONS, calls, strict=False)
    ]
    return {"role": "assistant", "content": "", "tool_calls": tool_calls}


def _split(text: str, *separators: str) -> list[str]:
    """The text before, between and after them."""
    match = re.fullmatch("(.*?)".join(["", *map(re.escape, separators), ""]), text, re.DOTALL)
    if not match:
        raise _Unknown
    return list(match.groups())


def _share_start(*texts: str) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _share_end(*texts: str) -> str:
    return _share_start(*(text[::-1] for text in texts))[::-1]


class _Learner:
    def __init__(self, render: Render, tokens: Collection[str], ends: Collection[str]) -> None:
        self._render, self._tokens, self._ends = render, tokens, ends
        self._stand_ins: dict[str, str] = {}
        if _FUNCTIONS[1] not in render([_ASKING], _TOOLS, True):
            raise _Unknown
        result = {"role": "tool", "name": _FUNCTIONS[0], "tool_call_id": _IDS[0]}
        turns = [_ASKING, _make_turn(_ARGUMENTS), result | {"content": _RESULT}]
        if _RESULT not in render(turns, _TOOLS, True):
            raise _Unknown
        self._prompt = self._write(None)
        answer = self._write({"role": "assistant", "content": _ANSWER})
        self._before_answer, self._after_answer = _split(answer, _ANSWER)

    def _write(self, turn: Message | None) -> str:
        """What follows the question."""
        text = self._render([_ASKING, turn] if turn else [_ASKING], _TOOLS, not turn)
        text = text.rpartition(_QUESTION)[2]
        for token in sorted((each for each in self._tokens if each in text), key=len, reverse=True):
            stand_in = self._stand_ins.setdefault(token, chr(_FIRST_TOKEN + len(self._stand_ins)))
            text = text.replace(token, stand_in)
        return text

    def _write_calls(self, *calls: Mapping[str, Any]) -> tuple[str, str]:
        """The lead, and all from there to the end of the turn."""
        text = self._write(_make_turn(*calls))
        start = _share_start(text, self._before_answer)
        if text.startswith(self._prompt):
            start = max(start, self._prompt, key=len)
        lead = start[len(self._prompt) :] if start.startswith(self._prompt) else ""
        text = text[len(start) :]
        ends = "".join(self._stand_ins.get(end, "") for end in self._ends)
        if ends and (end := re.search(f"[{ends}]", text)):
            return lead, text[: end.start()].rstrip()
        return lead, text.removesuffix(self._after_answer).rstrip()

    def _finish(self, piece: str) -> str:
        piece = re.sub("|".join(_FUNCTIONS), NAME, piece)
        piece = re.sub("|".join([*_IDS, r"\b[0-2]\b"]), ID, piece)
        return piece.translate({ord(each): token for token, each in self._stand_ins.items()})

    def learn(self) -> CallFormat:
        lead, text = self._write_calls(_ARGUMENTS)
        opening, rest = _split(text, _FUNCTIONS[0])
        spellings = (json.dumps(_ARGUMENTS), json.dumps(_ARGUMENTS, separators=(",", ":")))
        if written := next((each for each in spellings if each in rest), None):
            (head, closing), pairs = _split(rest, written), None
        else:
            head, (written, closing, pairs) = "", self._learn_pairs(rest)
        between = None
        try:
            both = self._write_calls(_ARGUMENTS, _ARGUMENTS)[1]
            between = _split(both, written, _FUNCTIONS[1], written)[1]
        except (Error, _Unknown):
            pass
        if not opening.strip() or _FUNCTIONS[0] in closing + (between or ""):
            raise _Unknown
        finish = self._finish
        between = between and finish(between)
        return CallFormat(
            finish(opening), finish(head), between, finish(closing), pairs, finish(lead)
        )

    def _learn_pairs(self, rest: str) -> tuple[str, str, Pairs]:
        """The arguments as they are written, the closing, and their format."""
        words = [str(word) for pair in _ARGUMENTS.items() for word in pair]
        first, to_string, past_string, to_other, past_other, _, string_end = _split(rest, *words)
        other_end = _split(self._write_calls(_NUMBER_LAST)[1], words[3])[1]
        empty = _split(self._write_calls({})[1], _FUNCTIONS[0])[1]

        after_other = _share_start(past_other, other_end)
        link, ending = past_other[len(after_other) :], other_end[len(after_other) :]
        after_string = past_string.removesuffix(link)
        pieces = first, to_string, past_string, to_other, past_other, string_end
        if string_end != after_string + ending or not (link and after_string):
            raise _Unknown
        if any(word in piece for word in words for piece in pieces):
            raise _Unknown
        # Only between quotes is it known how to undo what a template does to such a string.
        if after_string not in QUOTES and _AWKWARD not in self._write_calls({"zka": _AWKWARD})[1]:
            raise _Unknown
        # What also ends a call without arguments, and stands only after the last call, is closing.
        closing = _share_end(ending, empty)
        try:
            both = self._write_calls(_ARGUMENTS, _ARGUMENTS)[1]
            next_start = _split(both, words[-1] + after_string, _FUNCTIONS[1])[1]
            closing = _share_end(closing, ending[len(_share_start(ending, next_start)) :])
        except (Error, _Unknown):
            pass
        written = rest[len(first) : len(rest) - len(closing)]
        finish = self._finish
        pairs = Pairs(
            finish(first),
            finish(link),
            Value(finish(to_string), finish(after_string)),
            Value(finish(to_other), finish(after_other)),
            finish(ending.removesuffix(closing)),
            finish(empty.removesuffix(closing)),
        )
        return written, closing, pairs


def learn_format(
    render: Render, tokens: Collection[str], ends: Collection[str]
) -> CallFormat | None:
    """`tokens` are the texts of the added tokens, and `ends` of those that end a turn.

    None if the template drops tools, calls or their results, or writes calls in some other way.
    """
    try:
        return _Learner(render, tokens, ends).learn()
    except (Error, _Unknown):
        return None
