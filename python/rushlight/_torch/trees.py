"""PyTorch's pytrees as the trees of an interface."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._interface import Tree


def register_dataclasses(value: Any) -> None:
    """Lets torch.export look inside the dataclasses in a value."""
    for leaf in pytree.tree_leaves(value):
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            # An earlier leaf may have had the same class.
            if type(leaf) not in pytree.SUPPORTED_NODES:
                torch.export.register_dataclass(type(leaf))
            register_dataclasses(leaf)


def _find_keys(spec: Any) -> list[Any] | None:
    context = spec.context
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # A dataclass lists the fields that are not None, then the others.
    elif spec.type is collections.defaultdict:
        context = context[1]
    if not isinstance(context, list) or len(context) != spec.num_children:
        return None
    is_mapping = isinstance(spec.type, type) and issubclass(spec.type, Mapping)
    return context if is_mapping or all(isinstance(key, str) for key in context) else None


def convert(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    children = [convert(child, leaves) for child in spec.children()]
    keys = _find_keys(spec)
    tree = Tree("list" if spec.type is list else "tuple" if keys is None else "dict", children)
    tree.keys = keys or []
    if spec.type not in (tuple, list, dict):
        node = pytree.SUPPORTED_NODES[spec.type]

        def split(value: Any) -> list[Any]:
            if type(value) is not spec.type:
                return []
            items, context = node.flatten_fn(value)
            return list(items) if context == spec.context else []

        tree.split, tree.join = split, lambda items: node.unflatten_fn(items, spec.context)
    return tree
