"""Finds the calls in a reply."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from .formats import ID, NAME, QUOTES, CallFormat, Pairs
from .schemas import list_types

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_NAME = r"[\w.-]+"
# Text that only looks like a call is tried no more often, as each try may read to the end.
_MOST_TRIES = 16


class Call(NamedTuple):
    name: str
    # In JSON.
    arguments: str


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


_JSON = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)


def _to_pattern(piece: str) -> str:
    """Models are loose with white space, also around JSON's punctuation."""
    slots = {NAME: _NAME, ID: r"[\w-]*"}
    parts = re.findall(r"[^\s,:{}\[\]]+|\S", piece)
    spelled = ("".join(slots.get(each) or re.escape(each) for each in part) for part in parts)
    return r"\s*+" + r"\s*+".join(spelled)


class _Cursor:
    """Its methods raise ValueError where the text is not what they read."""

    def __init__(self, text: str, place: int) -> None:
        self.text, self.place = text, place

    def take(self, pattern: str) -> str | None:
        match = re.compile(pattern, re.DOTALL).match(self.text, self.place)
        if not match:
            return None
        self.place = match.end()
        return match[match.lastindex or 0]

    def require(self, pattern: str) -> str:
        if (taken := self.take(pattern)) is None:
            raise ValueError(pattern)
        return taken

    def skip(self, piece: str) -> bool:
        return self.take(_to_pattern(piece)) is not None

    def read_json(self) -> Any:
        self.take(r"\s*")
        value, self.place = _JSON.raw_decode(self.text, self.place)
        return value

    def read_literal(self, quote: str) -> Any:
        """JSON, or what templates write in its place: Python's syntax, bare keys, other quotes."""
        self.take(r"\s*")
        if self.take(r"\[") is not None:
            items = []
            while self.take(r"\s*,?\s*\]") is None:
                self.take(r"\s*,")
                items.append(self.read_literal(quote))
            return items
        if self.take(r"\{") is not None:
            fields = {}
            while self.take(r"\s*,?\s*\}") is None:
                self.take(r"\s*,")
                key = self.take(r"\s*(\w+)(?=\s*:)") or str(self.read_literal(quote))
                self.require(r"\s*:")
                fields[key] = self.read_literal(quote)
            return fields
        if self.text.startswith('"', self.place):
            return self.read_json()
        if (string := self.take(r"'((?:[^'\\]|\\.)*+)'")) is not None:
            return string.encode("latin-1", "backslashreplace").decode("unicode_escape")
        if (string := self.take(f"{re.escape(quote)}(.*?){re.escape(quote)}")) is not None:
            return string
        if word := self.take(f"(?i:{'|'.join(_WORDS)})"):
            return _WORDS[word.lower()]
        return json.loads(self.require(_NUMBER))


class CallReader:
    def __init__(
        self,
        format_: CallFormat,
        schemas: Mapping[str, Mapping[str, Any]],
        tokens: Mapping[int, str],
        is_required: bool,
    ) -> None:
        """`schemas` are by the names of the functions, and `tokens` are the added ones."""
        self._format, self._schemas, self._is_required = format_, schemas, is_required
        pieces = "\0".join(format_.list_pieces())
        # The calls cannot be read without the text of these.
        self.shown_tokens = {id: text for id, text in tokens.items() if text in pieces}
        start = re.split(rf"[\s{NAME}{ID}]", format_.opening.lstrip())[0]
        marks = [text for text in self.shown_tokens.values() if start.startswith(text)]
        # What every call starts with.
        self.mark = max(marks, key=len, default=start)
        # Nothing before it is part of a call. None if the whole reply is.
        self.trigger = None if is_required else self.mark

    def read(self, text: str) -> tuple[str, list[Call]]:
        """The content and the calls. What is no whole call of a known function stays content."""
        starts = re.finditer(re.escape(self.mark), text)
        for _, start in zip(range(_MOST_TRIES), starts, strict=False):
            cursor = _Cursor(text, start.start())
            if calls := self._read_calls(cursor):
                content = text[: start.start()].rstrip() + text[cursor.place :].rstrip()
                # Beside forced calls there is only the lead, and perhaps a call that was cut short.
                return "" if self._is_required else content, calls
        return text, []

    def _read_calls(self, cursor: _Cursor) -> list[Call]:
        calls: list[Call] = []
        start: str | None = self._format.opening
        while start is not None:
            place = cursor.place
            try:
                cursor.require(_to_pattern(start))
                calls.append(self._read_call(cursor))
            except (ValueError, RecursionError):
                cursor.place = place
                break
            start = self._format.between
        cursor.skip(self._format.closing)
        return calls

    def _read_call(self, cursor: _Cursor) -> Call:
        name = cursor.require(rf"\s*({_NAME})")
        if name not in self._schemas:
            raise ValueError(name)
        cursor.require(_to_pattern(self._format.head))
        if self._format.pairs:
            arguments = _read_pairs(cursor, self._format.pairs, self._schemas[name])
        elif not isinstance(arguments := cursor.read_json(), dict):
            raise ValueError(arguments)
        return Call(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def _read_pairs(cursor: _Cursor, pairs: Pairs, schema: Mapping[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    befores = "|".join(_to_pattern(each.before) for each in (pairs.string, pairs.other))
    key = rf"\s*+([\w$@.-][\w$@. -]*?)(?={befores})"
    start = pairs.first
    while name := cursor.take(_to_pattern(start) + key):
        arguments[name] = _read_value(cursor, pairs, list_types(schema, name))
        start = pairs.link
    cursor.require(_to_pattern(pairs.last if arguments else pairs.none))
    return arguments


def _read_value(cursor: _Cursor, pairs: Pairs, types: set[str]) -> Any:
    place = cursor.place
    follower = f"(?={_to_pattern(pairs.link)}|{_to_pattern(pairs.last)})"
    # Many formats write the string "7" and the number 7 alike, so only the schema tells them apart.
    if types != {"string"} or pairs.string != pairs.other:
        try:
            cursor.require(_to_pattern(pairs.other.before))
            value = cursor.read_literal(quote=pairs.string.after)
            cursor.require(_to_pattern(pairs.other.after) + follower)
        except ValueError:
            pass
        else:
            is_quoted = pairs.string.after in QUOTES
            is_wanted = not isinstance(value, str) or is_quoted
            if is_wanted and (pairs.string != pairs.other or _fits(value, types)):
                return value
        cursor.place = place
    before, after = re.escape(pairs.string.before), re.escape(pairs.string.after)
    exact = cursor.take(f"{before}(.*?){after}{follower}")
    if exact is not None:
        return exact
    loose = _to_pattern(pairs.string.before), _to_pattern(pairs.string.after)
    return cursor.require(f"{loose[0]}(.*?){loose[1]}{follower}").strip("\n")


def _fits(value: Any, types: set[str]) -> bool:
    """False if it is better taken as the string that spells it."""
    names = {bool: "boolean", int: "integer", list: "array", dict: "object", type(None): "null"}
    is_number = type(value) in (int, float) and "number" in types
    return "string" not in types or is_number or names.get(type(value)) in types
