"""PyTorch's pytrees as the trees of an interface."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._interface import Tree
from .cache_arguments import Parts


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


@dataclasses.dataclass
class _Container:
    """A class of the user's, in a form that can be pickled."""

    kind: Any
    context: Any
    count: int

    def _get_node(self) -> Any:
        # A process that has only unpickled the program has not registered its dataclasses.
        if self.kind not in pytree.SUPPORTED_NODES:
            torch.export.register_dataclass(self.kind)
        return pytree.SUPPORTED_NODES[self.kind]

    def split(self, value: Any) -> list[Any] | None:
        if type(value) is not self.kind:
            return None
        items, context = self._get_node().flatten_fn(value)
        return list(items) if context == self.context and len(items) == self.count else None

    def join(self, items: list[Any]) -> Any:
        return self._get_node().unflatten_fn(items, self.context)


def convert(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    children = [convert(child, leaves) for child in spec.children()]
    if spec.type is Parts:
        made: Tree = spec.context.make_tree(children)
        return made
    keys = _find_keys(spec)
    tree = Tree("list" if spec.type is list else "tuple" if keys is None else "dict", children)
    tree.keys = keys or []
    if spec.type not in (tuple, list, dict):
        container = _Container(spec.type, spec.context, len(children))
        tree.split, tree.join = container.split, container.join
    return tree
