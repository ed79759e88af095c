"""The grammar, in llguidance's Lark syntax, of the replies that call some functions."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ...._errors import Error
from ..._grammars import spell_schema
from .formats import ID, NAME, CallFormat, Pairs
from .schemas import ANNOTATIONS, is_string, list_alternatives

_DEFINITIONS = {"$defs", "definitions"}
_PAIR_KEYWORDS = {"type", "properties", "required", "additionalProperties"} | _DEFINITIONS
_STRING_KEYWORDS = {"type", "enum", "const"}
# Each value's rule repeats the schema's definitions, so a small schema can make a long grammar.
_LONGEST_GRAMMAR = 2_000_000


def _refuse_others(schema: Mapping[str, Any], known: set[str], place: str) -> None:
    if others := sorted(schema.keys() - known - ANNOTATIONS):
        raise Error(
            f"the schema cannot be enforced: '{others[0]}' is not supported {place}, as this model "
            "does not write arguments in JSON",
            "usage",
        )


class GrammarWriter:
    def __init__(self, format_: CallFormat, special_tokens: Mapping[str, int]) -> None:
        """`special_tokens` are those that llguidance matches by their ids, and never as text."""
        self._format, self._special_tokens = format_, special_tokens
        pieces = "\0".join([format_.lead, *format_.list_pieces()])
        used = sorted((text for text in special_tokens if text in pieces), key=len, reverse=True)
        self._separators = re.compile(f"({'|'.join([*map(re.escape, used), NAME, ID])})")
        self._rules = [r"TEXT: /(.|\n)*/", "ID: /[A-Za-z0-9_]{1,24}/"]
        self._length = 0

    def write_required(self, schemas: Mapping[str, Any], allows_several: bool) -> str:
        opening = self._spell(self._format.lead + self._format.opening)
        return self._finish(f"{opening} {self._add_calls(schemas, allows_several)}")

    def write_optional(
        self,
        schemas: Mapping[str, Any],
        allows_several: bool,
        mark: str,
        content: Mapping[str, Any] | None,
        ends: set[int],
    ) -> str:
        """Any text, or the JSON of `content`. Once it holds the `mark`, calls must follow."""
        calls = self._add_calls(schemas, allows_several)
        if content is not None:
            opening = self._spell(self._format.opening.lstrip())
            return self._finish(f"{self._add(spell_schema(content))} | {opening} {calls}")
        rest = self._spell(self._format.opening.lstrip().removeprefix(mark))
        # Others, such as those around reasoning, may come anywhere before.
        others = [
            id for text, id in self._special_tokens.items() if text != mark and id not in ends
        ]
        before = f"(TEXT <[{','.join(map(str, others))}]>)*" if others else ""
        return self._finish(f"{before} (TEXT | {self._add_text_until(mark)} {rest} {calls})")

    def _finish(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def _add(self, body: str, attributes: str = "") -> str:
        self._length += len(body)
        if self._length > _LONGEST_GRAMMAR:
            raise Error("the schema cannot be enforced: the tools are too large", "usage")
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{attributes}: {body}")
        return name

    def _spell(self, piece: str, name: str = "") -> str:
        slots = {NAME: json.dumps(name), ID: "ID"}
        parts = []
        for part in filter(None, self._separators.split(piece)):
            id = self._special_tokens.get(part)
            parts.append(slots.get(part, json.dumps(part)) if id is None else f"<[{id}]>")
        return " ".join(parts)

    def _add_text_until(self, end: str) -> str:
        start = self._separators.split(end)[0]
        rest = self._spell(end.removeprefix(start))
        if not start:
            return f"TEXT {rest}"
        # Text cannot hold a special token, so where one follows, the first `start` need not end it.
        return f"{self._add(f'TEXT {json.dumps(start)}', '' if rest else '[lazy]')} {rest}"

    def _add_calls(self, schemas: Mapping[str, Any], allows_several: bool) -> str:
        """All that follows the opening."""
        format_, alternatives = self._format, []
        for name, schema in schemas.items():
            if schema.get("type", "object") != "object":
                raise Error(f"the parameters of '{name}' must have the type object", "usage")
            # An argument that nobody has asked for is of no use to a function.
            closed = {"additionalProperties": False} if "properties" in schema else {}
            arguments = {"type": "object", **closed, **schema}
            # This also checks its size.
            body = spell_schema(arguments)
            if format_.pairs:
                body = self._spell_pairs(format_.pairs, name, arguments)
            alternatives.append(f"{self._spell(NAME + format_.head, name)} {self._add(body)}")
        call = self._add(" | ".join(alternatives))
        if allows_several and format_.between is not None:
            call = f"{call} ({self._spell(format_.between)} {call})*"
        return f"{call} {self._spell(format_.closing)}"

    def _spell_pairs(self, pairs: Pairs, name: str, schema: Mapping[str, Any]) -> str:
        _refuse_others(schema, _PAIR_KEYWORDS, "beside the parameters")
        properties, required = schema.get("properties", {}), schema.get("required", [])
        is_sound = isinstance(properties, dict) and isinstance(required, list)
        if not is_sound or not all(isinstance(key, str) and key in properties for key in required):
            raise Error(
                f"each required parameter of '{name}' must be among its properties", "usage"
            )
        # Working from the last: all that may follow some argument, and all that may follow none.
        after_some, after_none = self._spell(pairs.last, name), self._spell(pairs.none, name)
        for key in reversed(properties):
            value = self._add(self._spell_value(pairs, schema, properties[key]))
            pair = f"{json.dumps(key)} {value} {after_some}"
            some, none = (f"{self._spell(each, name)} {pair}" for each in (pairs.link, pairs.first))
            if key not in required:
                some, none = f"{some} | {after_some}", f"{none} | {after_none}"
            after_some, after_none = self._add(some), self._add(none)
        return after_none

    def _spell_value(self, pairs: Pairs, root: Mapping[str, Any], schema: Any) -> str:
        spelled = []
        for each in list_alternatives(root, schema):
            if is_string(each):
                spelled.append(self._spell_string(pairs, each))
                continue
            definitions = {key: root[key] for key in _DEFINITIONS & root.keys()}
            value = self._add(spell_schema({**definitions, **each}))
            before, after = self._spell(pairs.other.before), self._spell(pairs.other.after)
            spelled.append(f"{before} {value} {after}")
        return " | ".join(spelled)

    def _spell_string(self, pairs: Pairs, schema: Mapping[str, Any]) -> str:
        _refuse_others(schema, _STRING_KEYWORDS, "for a string")
        before, after = self._spell(pairs.string.before), pairs.string.after
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if choices is None:
            return f"{before} {self._add_text_until(after)}"
        is_list = isinstance(choices, list)
        if not (strings := [each for each in choices if isinstance(each, str)] if is_list else []):
            raise Error("the schema cannot be enforced: an enum allows no string", "usage")
        return f"{before} ({' | '.join(map(json.dumps, strings))}) {self._spell(after)}"
