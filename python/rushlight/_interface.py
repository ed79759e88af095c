"""How the nested arguments and results of a Python call map to a program's flat ones."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ._errors import Error


@dataclass
class Tree:
    """One of the program's values, a constant that was compiled in, or a container of trees."""

    kind: Literal["value", "constant", "tuple", "list", "dict"] = "value"
    children: list["Tree"] = field(default_factory=list)
    keys: list[Any] = field(default_factory=list)
    constant: Any = None
    # These serve a class of the user's. A file names no class, so what is loaded lacks them.
    split: Callable[[Any], Sequence[Any] | None] | None = None
    join: Callable[[list[Any]], Any] | None = None
    # For a result that is the new state of an argument: the argument's position or keyword, and in
    # place of `join`, a function that takes the argument too.
    update: tuple[int | str, Callable[[list[Any], Any], Any]] | None = None

    def flatten(self, value: Any, path: str, values: list[Any]) -> None:
        if self.kind == "value":
            values.append(value)
        elif self.kind == "constant":
            if type(value) is not type(self.constant) or repr(value) != repr(self.constant):
                raise Error(
                    f"{path} was compiled in as {self.constant!r}, but is {value!r}", "usage"
                )
        else:
            items = self._get_items(value, path)
            for child, item, name in zip(self.children, items, self._name(path), strict=True):
                child.flatten(item, name, values)

    def _get_items(self, value: Any, path: str) -> Sequence[Any]:
        if self.kind == "dict" and isinstance(value, Mapping):
            if set(value) == set(self.keys):
                return [value[key] for key in self.keys]
        elif self.kind != "dict" and isinstance(value, tuple | list):
            if len(value) == len(self.children):
                return value
        elif self.split:
            if (items := self.split(value)) is not None:
                return items
        elif self.kind == "dict" and all(hasattr(value, str(key)) for key in self.keys):
            return [getattr(value, str(key)) for key in self.keys]
        expected = f"the keys {self.keys}" if self.kind == "dict" else f"{len(self.children)} items"
        raise Error(
            f"{path} must hold {expected}, as it did when the program was compiled", "usage"
        )

    def nest(self, values: Iterator[Any], get_argument: Callable[[int | str], Any]) -> Any:
        if self.kind == "value":
            return next(values)
        if self.kind == "constant":
            return self.constant
        items = [child.nest(values, get_argument) for child in self.children]
        if self.update:
            key, update = self.update
            return update(items, get_argument(key))
        if self.join:
            return self.join(items)
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        return tuple(items) if self.kind == "tuple" else items

    def _name(self, path: str) -> list[str]:
        keys = self.keys if self.kind == "dict" else range(len(self.children))
        return [f"{path}.{key}" if path else str(key) for key in keys]

    def name_values(self, path: str = "") -> list[str]:
        if self.kind == "value":
            return [path or "0"]
        children = zip(self.children, self._name(path), strict=True)
        return [name for child, prefix in children for name in child.name_values(prefix)]

    def to_json(self) -> dict[str, Any]:
        def spell(value: Any) -> Any:
            if isinstance(value, float):  # JSON has no infinity.
                return {"float": repr(value)}
            if not isinstance(value, int | str | None):
                raise Error(f"a program whose interface holds {value!r} cannot be saved")
            return value

        return {
            "kind": self.kind,
            "children": [child.to_json() for child in self.children],
            "keys": [spell(key) for key in self.keys],
            "constant": spell(self.constant),
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Tree":
        def read(value: Any) -> Any:
            return float(value["float"]) if isinstance(value, dict) else value

        children = [Tree.from_json(child) for child in data["children"]]
        keys = [read(key) for key in data["keys"]]
        return Tree(data["kind"], children, keys, read(data["constant"]))


@dataclass
class Interface:
    # A dict, whose keys are the names of the parameters in their order.
    parameters: Tree
    result: Tree

    @staticmethod
    def make_flat(input_names: list[str], result_count: int) -> "Interface":
        parameters = Tree("dict", [Tree() for _ in input_names], list(input_names))
        result = Tree() if result_count == 1 else Tree("tuple", [Tree()] * result_count)
        return Interface(parameters, result)

    @cached_property
    def _is_flat(self) -> bool:
        return all(child.kind == "value" for child in self.parameters.children)

    def flatten_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        names = self.parameters.keys
        if not kwargs and len(args) == len(names) and self._is_flat:
            return args
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            raise Error(f"got {len(args)} inputs, but the inputs are ({', '.join(names)})", "usage")
        for name in kwargs:
            if name in given:
                raise Error(f"the input '{name}' is given twice", "usage")
            if name not in names:
                raise Error(
                    f"there is no input '{name}'; the inputs are ({', '.join(names)})", "usage"
                )
        given |= kwargs
        values: list[Any] = []
        for name, tree in zip(names, self.parameters.children, strict=True):
            if name in given:
                tree.flatten(given[name], name, values)
            elif tree.kind != "constant":
                raise Error(
                    f"the input '{name}' is missing; the inputs are ({', '.join(names)})", "usage"
                )
        return values

    def nest_results(
        self, results: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if self.result.kind == "value":
            return results[0]

        def get_argument(key: int | str) -> Any:
            names = self.parameters.keys
            position = key if isinstance(key, int) else names.index(key)
            return args[position] if position < len(args) else kwargs[names[position]]

        return self.result.nest(iter(results), get_argument)

    def dumps(self) -> str:
        return json.dumps(
            {"parameters": self.parameters.to_json(), "result": self.result.to_json()}
        )

    @staticmethod
    def loads(text: str) -> "Interface":
        data = json.loads(text)
        return Interface(Tree.from_json(data["parameters"]), Tree.from_json(data["result"]))
