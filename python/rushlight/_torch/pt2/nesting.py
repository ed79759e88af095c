"""The file's tree specs, as tuples, lists and dicts. The classes that they name are not sought."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from ..._errors import Error
from ..._interface import Tree


def _read_keys(kind: str, context: Any, count: int) -> list[Any] | None:
    if kind == "collections.defaultdict":
        context = context["dict_context"]
    elif isinstance(context, str):
        with contextlib.suppress(ValueError):  # A class may write its context in any way.
            context = json.loads(context)
    is_dict = kind in ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
    if not is_dict and isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # A dataclass lists the fields that are not None, then the others.
    if isinstance(context, list) and len(context) == count:
        plain = (str, int, float, type(None)) if is_dict else str
        if all(isinstance(key, plain) for key in context):
            return context
    if is_dict:
        raise Error("a dict has keys that are neither strings nor numbers", "unsupported")
    return None


def read_tree(text: str, named_tuples: Mapping[str, Any]) -> Tree:
    """Each leaf has its number as its `constant`, and a named tuple has its fields as `keys`."""
    numbers = itertools.count()

    def read(spec: Any) -> Tree:
        kind, context = spec["type"], spec["context"]
        if kind is None:
            return Tree(constant=next(numbers))
        children = [read(child) for child in spec["children_spec"]]
        if kind == "collections.namedtuple":
            return Tree("tuple", children, named_tuples.get(context, {}).get("field_names", []))
        if (keys := _read_keys(kind, context, len(children))) is not None:
            return Tree("dict", children, keys)
        return Tree("list" if kind == "builtins.list" else "tuple", children)

    protocol, root = json.loads(text)
    if protocol != 1:
        raise Error(f"version {protocol} of tree specs is not supported", "unsupported")
    return read(root)


def make_spec(tree: Tree) -> Any:
    return pytree.tree_structure(tree.nest(itertools.count(), lambda _: None))


def find_leaf(inputs: Tree, names: Sequence[str], path: Sequence[Any]) -> int:
    """The number of the input that a guard means. `names` are those of the parameters."""
    positional, named = inputs.children
    parameters = dict(zip(names, positional.children, strict=False))
    parameters.update(zip(named.keys, named.children, strict=True))
    name, *keys = path
    if name in parameters:
        tree = parameters[name]
    elif name == "flat_args":
        return int(keys[0])
    else:  # It is one of `*args` or of `**kwargs`.
        key = keys.pop(0)
        tree = parameters[key if isinstance(key, str) else f"{name}_{key}"]
    for key in keys:
        is_position = tree.kind != "dict" and isinstance(key, int)
        children = dict(zip(tree.keys, tree.children, strict=False))
        tree = tree.children[key] if is_position else children[key]
    if tree.kind != "value":
        raise LookupError
    return int(tree.constant)
