"""Lets the caches of transformers pass into and out of `torch.export`, which knows only pytrees.

The exporter sees a dict of tensors in place of each, and hooks on the model convert them. A cache
that is passed in is a result too, since the model changes the object and a call must do likewise.
"""

import contextlib
import inspect
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from .._interface import Tree
from .cache_forms import Form, Leaves, is_from_transformers, take_apart


def _is_cache(value: Any) -> bool:
    """One whose class the user has registered as a pytree is left to PyTorch."""
    is_registered = type(value) in pytree.SUPPORTED_NODES
    return not is_registered and is_from_transformers(value, "cache_utils", "Cache")


@dataclass
class _Argument:
    # Its position or keyword.
    key: int | str
    form: Form
    names: list[str]

    def split(self, cache: Any) -> list[Any]:
        leaves: Leaves = {}
        self.form.split(cache, "", leaves)
        return [leaves[name] for name in self.names]


@dataclass
class _Result:
    form: Form
    names: list[str]
    # What this is the new state of. The leaves that it keeps are not among the `names`.
    argument: _Argument | None = None

    def join(self, items: list[Any]) -> Any:
        return self.form.build(dict(zip(self.names, items, strict=True)))

    def update(self, items: list[Any], cache: Any) -> Any:
        assert self.argument
        leaves = dict(zip(self.names, items, strict=True))
        if isinstance(cache, dict):  # As for a program that was loaded from a file.
            return leaves
        kept = dict(zip(self.argument.names, self.argument.split(cache), strict=True))
        return self.form.build(kept | leaves, cache)

    def make_tree(self, children: list[Tree]) -> Tree:
        if self.argument:
            return Tree("dict", children, self.names, update=(self.argument.key, self.update))
        return Tree("dict", children, self.names, join=self.join)


@dataclass
class _Repeat:
    """An argument that is returned once more."""

    key: int | str

    def update(self, _: list[Any], cache: Any) -> Any:
        return cache

    def make_tree(self, _: list[Tree]) -> Tree:
        return Tree("dict", update=(self.key, self.update))


@dataclass
class _ResultWithCaches:
    """The model's result, and then the caches that it has changed but does not return."""

    def make_tree(self, children: list[Tree]) -> Tree:
        return Tree("tuple", children, join=operator.itemgetter(0))


@dataclass
class Parts:
    """A node of a pytree, whose context makes its tree in the interface."""

    children: list[Any]
    context: _Result | _Repeat | _ResultWithCaches


pytree.register_pytree_node(
    Parts,
    lambda parts: (parts.children, parts.context),
    lambda children, context: Parts(list(children), context),
    flatten_with_keys_fn=lambda parts: (
        [(pytree.SequenceKey(n), child) for n, child in enumerate(parts.children)],
        parts.context,
    ),
)


def _replace(args: Any, kwargs: Any, values: dict[int | str, Any]) -> tuple[Any, Any]:
    return (
        tuple(values.get(position, value) for position, value in enumerate(args)),
        {name: values.get(name, value) for name, value in kwargs.items()},
    )


class CacheArguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`self.examples` are the `args` and `kwargs` for the exporter."""
        self._arguments: list[_Argument] = []
        examples: dict[int | str, Any] = {}
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for key, value in given:
            if _is_cache(value):
                form, examples[key] = take_apart(value)
                self._arguments.append(_Argument(key, form, list(examples[key])))
        self.examples = _replace(args, kwargs, examples)
        # While tracing, by the id of each cache that the model has got: that, and its first leaves.
        self._traced: dict[int, tuple[Any, _Argument, Leaves]] = {}

    def complete_shapes(self, module: torch.nn.Module, dynamic_shapes: Any) -> Any:
        """A cache grows, so PyTorch finds its dynamic sizes unless the user has given them."""
        if not self._arguments or not isinstance(dynamic_shapes, dict | None):
            return dynamic_shapes
        args, kwargs = self.examples
        everything = dict(enumerate(args)) | kwargs
        caches = {id(everything[each.key]) for each in self._arguments}
        given = dict(dynamic_shapes or {})

        def leave_open(leaf: Any) -> Any:
            if not torch.is_tensor(leaf):
                return Dim.AUTO
            # PyTorch would warn that it takes the others for constants.
            return {axis: Dim.AUTO for axis, size in enumerate(leaf.shape) if size > 1}

        def choose(name: str, value: Any) -> Any:
            if name in given:
                return given.pop(name)
            return pytree.tree_map(leave_open if id(value) in caches else lambda _: None, value)

        signature, shapes = inspect.signature(module.forward), {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            kind = signature.parameters[name].kind
            if name not in given and kind is inspect.Parameter.VAR_KEYWORD:
                shapes[name] = {key: choose(key, item) for key, item in value.items()}
            else:
                shapes[name] = choose(name, value)
        return shapes | given

    def _open(self, _: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        everything, caches = dict(enumerate(args)) | kwargs, {}
        self._traced.clear()
        for argument in self._arguments:
            leaves = everything[argument.key]
            cache = caches[argument.key] = argument.form.build(leaves)
            self._traced[id(cache)] = cache, argument, leaves
        return _replace(args, kwargs, caches)

    def _close(self, _: Any, __: Any, result: Any) -> Any:
        pending = dict(self._traced)

        def convert(cache: Any) -> Parts:
            if id(cache) in self._traced and id(cache) not in pending:
                return Parts([], _Repeat(self._traced[id(cache)][1].key))
            _, argument, known = pending.pop(id(cache), (None, None, None))
            form, leaves = take_apart(cache, known)
            return Parts(list(leaves.values()), _Result(form, list(leaves), argument))

        if any(map(_is_cache, pytree.tree_leaves(result))):
            result = pytree.tree_map_only(_is_cache, convert, result)
        hidden = [convert(cache) for cache, _, _ in list(pending.values())]
        return Parts([result, *hidden], _ResultWithCaches()) if hidden else result

    @contextlib.contextmanager
    def converting(self, module: torch.nn.Module) -> Iterator[None]:
        with (
            module.register_forward_pre_hook(self._open, prepend=True, with_kwargs=True),
            module.register_forward_hook(self._close),
        ):
            yield
        self._traced.clear()

    def accept_in(self, parameters: Tree) -> None:
        """Has the parameters of an interface take the caches themselves."""
        for argument in self._arguments:
            key = argument.key
            position = key if isinstance(key, int) else parameters.keys.index(key)
            parameters.children[position].split = argument.split
