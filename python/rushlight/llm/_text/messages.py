"""Brings a conversation into the form that templates expect."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import Error

Message = Mapping[str, Any]
# Templates read the first or the second.
_NAMES_OF_REASONING = ("reasoning_content", "thinking", "reasoning")


def as_plain_data(value: Any) -> Any:
    """A copy in JSON's types. The sandbox would let a template call the methods of any other."""
    if value is None or type(value) in (str, bool, int, float):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {as_plain_data(key): as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_data(item) for item in value]
    raise Error(f"a conversation can hold only JSON's types, not {type(value).__name__}", "usage")


def prepare_messages(messages: Sequence[Message], keeps_parts: bool) -> list[dict[str, Any]]:
    if not isinstance(messages, list | tuple) or not messages:
        raise Error("messages must be a list of at least one dict with a role and content", "usage")
    return [_prepare(message, number, keeps_parts) for number, message in enumerate(messages)]


def _prepare(given: Message, number: int, keeps_parts: bool) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise Error(f"message {number} must be a dict with a role", "usage")
    # Templates cope with a missing key, but would print "None".
    message = {key: value for key, value in as_plain_data(given).items() if value is not None}
    content = message.get("content", "")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        if not keeps_parts:
            message["content"] = "".join(part["text"] for part in content)
    elif not isinstance(content, str):
        raise Error(f"the content of message {number} must be text, or a list of texts", "usage")
    if reasonings := [message[name] for name in _NAMES_OF_REASONING if name in message]:
        message = {"thinking": reasonings[0]} | message | {"reasoning_content": reasonings[0]}
    return message


def _is_text_part(part: Any) -> bool:
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )
