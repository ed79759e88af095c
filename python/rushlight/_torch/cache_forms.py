"""Takes a cache of transformers apart into its tensors and its form, and puts it together again.

It goes by the attributes that the objects have, so it knows no kind of cache or layer.
"""

import collections
import enum
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import Error

# The tensors and counters of a cache, by paths such as "layers.0.keys".
Leaves = dict[str, Any]

_CONSTANTS = (bool, int, float, str, type, enum.Enum, torch.dtype, torch.device, type(None))
_SEQUENCES = (list, tuple, torch.Size)
_MAPPINGS = (dict, collections.defaultdict)


def is_from_transformers(value: Any, module: str, name: str) -> bool:
    """Whether it is an instance of that class. This imports nothing."""
    loaded = sys.modules.get(f"transformers.{module}")
    return loaded is not None and isinstance(value, getattr(loaded, name))


def _get_items(value: Any) -> Mapping[Any, Any]:
    if type(value) in _SEQUENCES:
        return dict(enumerate(value))
    return value if type(value) in _MAPPINGS else getattr(value, "__dict__", {})


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _refuse(path: str, found: str, expected: str) -> Error:
    return Error(
        f"the cache has {found} at '{path}', where the program was compiled for {expected}; "
        "a cache of another form, as a filled one is to an empty one, needs a program of its own",
        "usage",
    )


@dataclass
class _Leaf:
    name: str

    def split(self, value: Any, path: str, leaves: Leaves) -> None:
        leaves[self.name] = value
        if value is None:
            raise _refuse(path, "None", "a tensor")

    def build(self, leaves: Leaves, old: Any = None) -> Any:
        return leaves[self.name]


@dataclass
class _Constant:
    value: Any

    def split(self, value: Any, path: str, leaves: Leaves) -> None:
        if type(value) is not type(self.value) or value != self.value:
            found = "a tensor" if torch.is_tensor(value) else repr(value)
            raise _refuse(path, found, repr(self.value))

    def build(self, leaves: Leaves, old: Any = None) -> Any:
        return self.value


@dataclass
class _Container:
    kind: Any
    items: dict[Any, "Form"]
    default_factory: Any = None

    def split(self, value: Any, path: str, leaves: Leaves) -> None:
        if type(value) is not self.kind:
            if not path:
                expected, found = self.kind.__name__, type(value).__name__
                raise Error(f"the cache must be a {expected}, but is a {found}", "usage")
            raise _refuse(path, f"a {type(value).__name__}", f"a {self.kind.__name__}")
        items = _get_items(value)
        if items.keys() != self.items.keys():
            raise _refuse(path or ".", f"the items {list(items)}", str(list(self.items)))
        for key, form in self.items.items():
            form.split(items[key], _join(path, key), leaves)

    def build(self, leaves: Leaves, old: Any = None) -> Any:
        """The objects in `old` are changed in place, as the model would change them."""
        is_reused = type(old) is self.kind
        olds = _get_items(old) if is_reused else {}
        items = {key: form.build(leaves, olds.get(key)) for key, form in self.items.items()}
        if self.kind in _SEQUENCES:
            return self.kind(items.values())
        if self.kind in _MAPPINGS:
            return items if self.kind is dict else self.kind(self.default_factory, items)
        built = old if is_reused else object.__new__(self.kind)
        built.__dict__ = items
        return built


Form = _Leaf | _Constant | _Container


def _is_counter(key: Any, value: Any) -> bool:
    """A layer that forgets tokens counts them. PyTorch would take 0 or 1 for a constant."""
    return str(key).startswith("cumulative_length") and type(value) is int and value > 1


def take_apart(cache: Any, known: Leaves | None = None) -> tuple[Form, Leaves]:
    """The form refers to the `known` leaves by their names, and they are not given again."""
    names = {id(leaf): name for name, leaf in (known or {}).items()}
    leaves: Leaves = {}
    seen: set[int] = set()

    def visit(value: Any, path: str, key: Any) -> Form:
        if isinstance(value, torch.Tensor | torch.SymInt) or _is_counter(key, value):
            if names.get(id(value)) != path:
                leaves[path] = value
            return _Leaf(path)
        is_config = is_from_transformers(value, "configuration_utils", "PretrainedConfig")
        if isinstance(value, _CONSTANTS) or is_config:
            return _Constant(value)
        if type(value) not in (*_SEQUENCES, *_MAPPINGS):
            if callable(value) or not hasattr(value, "__dict__") or id(value) in seen:
                what = "an object for the second time" if id(value) in seen else repr(value)
                raise Error(f"the cache holds {what} at '{path}'", "unsupported")
            seen.add(id(value))
        items = {key: visit(item, _join(path, key), key) for key, item in _get_items(value).items()}
        return _Container(type(value), items, getattr(value, "default_factory", None))

    return visit(cache, "", None), leaves
