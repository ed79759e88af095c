"""Explains tools in plain text, to a model whose template has no way of its own."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .formats import CallFormat

# Many models have seen this one in training.
FORMAT = CallFormat(
    opening='<tool_call>\n{"name": "',
    head='", "arguments": ',
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    closing="}\n</tool_call>",
)


def _spell(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _get_text(message: Mapping[str, Any]) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def rewrite(
    messages: Sequence[Mapping[str, Any]], tools: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """The same conversation, with all that concerns tools in the content of ordinary messages."""
    plain: list[dict[str, Any]] = []
    for number, message in enumerate(messages):
        role, parts = message["role"], [_get_text(message)]
        for call in message.get("tool_calls", ()):
            parts.append(f"<tool_call>\n{_spell(call['function'])}\n</tool_call>")
        if role == "tool":
            role, parts = "user", [f"<tool_response>\n{parts[0]}\n</tool_response>"]
            # Some templates insist that the roles alternate.
            if number and messages[number - 1]["role"] == "tool":
                parts.insert(0, plain.pop()["content"])
        content = "\n".join(filter(None, parts))
        plain.append({**message, "role": role, "content": content, "tool_calls": None})
    if tools:
        listing = "\n".join(_spell(tool["function"]) for tool in tools)
        # It goes into whichever message is first, as some templates refuse a system message.
        plain[0]["content"] = (
            f"You can call these functions:\n{listing}\n\nTo call one, write:\n"
            '<tool_call>\n{"name": "its name", "arguments": {...}}\n</tool_call>\n\n'
            + plain[0]["content"]
        )
    return plain
