"""What a function's schema says of one argument, for formats that write them one by one."""

from collections.abc import Mapping
from typing import Any

# The keywords that rule no value out.
ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema"}
_MOST_STEPS = 64


def list_alternatives(root: Mapping[str, Any], schema: Any) -> list[Mapping[str, Any]]:
    """Follows `anyOf`, lists of types, and references to the root's definitions."""
    found, pending = [], [schema]
    for _ in range(_MOST_STEPS):
        if not pending:
            break
        each = pending.pop(0)
        if not isinstance(each, Mapping):
            each = {} if each is True else {"enum": []}
        others = {key: value for key, value in each.items() if key not in ("$ref", "anyOf")}
        if isinstance(each.get("type"), list):
            pending += [{**each, "type": name} for name in each["type"]]
        elif not others.keys() <= ANNOTATIONS or len(each) - len(others) != 1:
            found.append(each)
        elif isinstance(each.get("anyOf"), list):
            pending += each["anyOf"]
        else:
            pending.append(_follow(root, each))
    return found + [each for each in pending if isinstance(each, Mapping)]


def _follow(root: Mapping[str, Any], schema: Mapping[str, Any]) -> Any:
    """The schema itself, unless it refers to one of the root's definitions."""
    for place in ("$defs", "definitions"):
        name = str(schema.get("$ref")).removeprefix(f"#/{place}/")
        if isinstance(root.get(place), Mapping) and name in root[place]:
            return root[place][name]
    return schema


def is_string(schema: Mapping[str, Any]) -> bool:
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    is_listed = isinstance(choices, list) and all(isinstance(each, str) for each in choices)
    return schema.get("type") == "string" or ("type" not in schema and is_listed)


def list_types(root: Mapping[str, Any], key: str) -> set[str]:
    properties = root.get("properties")
    schema = properties.get(key, {}) if isinstance(properties, Mapping) else {}
    alternatives = list_alternatives(root, schema)
    return {"string" if is_string(each) else str(each.get("type")) for each in alternatives}
