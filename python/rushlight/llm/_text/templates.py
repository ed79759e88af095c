"""Renders a chat template in Jinja2's sandbox, with all that `transformers` gives a template."""

import datetime
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
from jinja2 import nodes

from ..._errors import Error


class _Refusal(Exception):
    """The template's own word on a conversation."""


class _GenerationTag(jinja2.ext.Extension):
    """Marks the assistant's part for training, and changes nothing in the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts keys and escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        extensions = [_GenerationTag, jinja2.ext.loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters["tojson"] = _to_json
        self.globals["raise_exception"] = _refuse
        self.globals["strftime_now"] = lambda format: datetime.datetime.now().strftime(format)
        self.globals["namespace"] = _Namespace


class _Namespace(jinja2.utils.Namespace):
    """Python and Jinja look up hooks such as `__html__` on it, which a template must not set."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name!r}")
        super().__setitem__(name, value)


class Template:
    def __init__(self, source: str) -> None:
        sandbox = _Sandbox()
        try:
            tree = sandbox.parse(source)
            names = {node.attr for node in tree.find_all(nodes.Getattr)}
            names |= {str(node.value) for node in tree.find_all(nodes.Const)}
            self._compiled = sandbox.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise Error(
                f"line {error.lineno} of the model's chat template is wrong: {error.message}"
            ) from None
        self.source = source
        # Whether it knows of content that is a list of {"type": "text", "text": ...}.
        self.takes_parts = "text" in names

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._compiled.render(variables)
        except _Refusal as refusal:
            raise Error(f"the model's chat template says: {refusal}", "usage") from None
        except Exception as error:  # A template can raise whatever Python's operators do.
            raise Error(
                f"the model's chat template fails on these messages: {error}", "usage"
            ) from None
