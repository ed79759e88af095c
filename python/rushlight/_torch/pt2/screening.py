"""Copies the JSON of a program into PyTorch's classes for it, letting through only what is safe.

Each value must have the type that PyTorch's schema gives it. Each string needs a rule for its
field, so a field that a later PyTorch adds is refused until it has one.
"""

import dataclasses
import enum
import functools
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from torch._export.serde import schema
from torch._export.serde.union import _Union

from ..._errors import Error
from . import expressions, operators


@functools.cache
def _get_field_types(class_: type) -> dict[str, Any]:
    hints = typing.get_type_hints(class_, vars(schema))
    return {field.name: hints[field.name] for field in dataclasses.fields(class_)}


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Error(f"the file is damaged: {text!r:.200} is not {what}")
        return text

    return check


def _require_cpu(device: str) -> str:
    if device != "cpu":
        raise Error(
            f"it was exported for the device {device!r:.40}; export it on the CPU", "unsupported"
        )
    return device


def _screen_metadata(metadata: Any) -> dict[str, str]:
    """Keeps only what tells where an op comes from."""
    kept = {}
    frames = re.findall(r'File "([\w ./+@~<>-]+)", line ([0-9]+)', metadata.get("stack_trace", ""))
    if own := [frame for frame in frames if "-packages/torch/" not in frame[0]] or frames:
        kept["stack_trace"] = '  File "{}", line {}, in forward\n    \n'.format(*own[-1])
    modules = metadata.get("nn_module_stack", "").split(";")
    if plain := [each for each in modules if re.fullmatch(r"[\w.@-]+,[\w.-]*,[\w.<>]+", each)]:
        kept["nn_module_stack"] = ";".join(plain)
    return kept


class Screen:
    def __init__(self) -> None:
        # PyTorch writes names into Python source, so it gets made-up ones. These are by the old.
        self._values: dict[str, str] = {}
        self.weights: dict[str, str] = {}
        self._refused: set[str] = set()
        self._is_allowed = functools.cache(operators.is_allowed)
        # The symbols that tracing took to be at least 2.
        self.size_symbols: set[str] = set()

        rules: dict[Callable[[str], str], str] = {
            self._rename_value: """
                TensorArgument.name GraphArgument.name InputToConstantInputSpec.name Node.name
                SymIntArgument.as_name SymFloatArgument.as_name SymBoolArgument.as_name
                Graph.tensor_values Graph.sym_int_values Graph.sym_float_values
                Graph.sym_bool_values UserInputMutationSpec.user_input_name""",
            self._rename_weight: """
                InputToParameterSpec.parameter_name ParameterMutationSpec.parameter_name
                InputToBufferSpec.buffer_name BufferMutationSpec.buffer_name
                InputToTensorConstantSpec.tensor_constant_name""",
            self._screen_target: "Node.target Argument.as_operator",
            self._screen_size: "SymExpr.expr_str",
            _require_cpu: "Device.type",
            _matching(r"\w*", "the name of an argument"): "NamedArgument.name",
            _matching(expressions.SYMBOL, "a symbol"): "ExportedProgram.range_constraints",
            # PyTorch writes these into source with `repr`.
            str: "Argument.as_string Argument.as_strings ConstantValue.as_string",
        }
        self._rules = {field: rule for rule, fields in rules.items() for field in fields.split()}

    def _rename_value(self, name: str) -> str:
        return name and self._values.setdefault(name, f"value{len(self._values)}")

    def _rename_weight(self, key: str) -> str:
        return self.weights.setdefault(key, f"weight{len(self.weights)}")

    def _screen_target(self, target: str) -> str:
        if not self._is_allowed(target):
            self._refused.add(target.removeprefix("torch.ops."))
        return target

    def _screen_size(self, text: str) -> str:
        text = expressions.screen_size(text)
        self.size_symbols.update(re.findall(r"Symbol\('(s\d+)'[^)]*\bpositive=True", text))
        return text

    def _copy_record(self, class_: Any, data: Any) -> Any:
        fields, name = _get_field_types(class_), class_.__name__
        is_union = issubclass(class_, _Union)
        if is_union and not data.keys() <= fields.keys():
            raise Error(
                f"this PyTorch is too old for the file's {name} {list(data)}", "unsupported"
            )
        copied = {
            key: self._copy(fields[key], value, f"{name}.{key}")
            for key, value in data.items()
            if key in fields
        }
        return class_.create(**copied) if is_union else class_(**copied)

    def _copy(self, type_: Any, data: Any, field: str) -> Any:
        origin, parts = typing.get_origin(type_), typing.get_args(type_)
        if field == "Node.metadata":
            return _screen_metadata(data)
        if origin in (typing.Union, types.UnionType):
            return None if data is None else self._copy(parts[0], data, field)
        if origin is list and isinstance(data, list):
            return [self._copy(parts[0], item, field) for item in data]
        if origin is dict and isinstance(data, dict):
            return {
                self._copy(str, key, field): self._copy(parts[1], item, field)
                for key, item in data.items()
            }
        if dataclasses.is_dataclass(type_) and isinstance(data, dict):
            return self._copy_record(type_, data)
        if type_ is str and isinstance(data, str):
            if field not in self._rules:
                raise Error(f"it has a {field}, which is not supported", "unsupported")
            return self._rules[field](data)
        if type_ is float:  # Infinities and NaN are strings.
            return float(data)
        if isinstance(type_, enum.EnumType) or (type_ in (int, bool) and isinstance(data, int)):
            return type_(data)
        raise Error(f"the file is damaged: {data!r:.200} is no value for {field}")

    def copy_program(self, data: Any) -> Any:
        """The copy lacks the guards and the tree specs."""
        module = data["graph_module"]
        kept = {
            "graph_module": {
                "graph": module["graph"],
                "signature": module["signature"],
                "module_call_graph": [],
            },
            "opset_version": {},
            # That of a size such as `2*s0` follows from its symbol's, and would trip PyTorch up.
            "range_constraints": {
                k: v for k, v in data["range_constraints"].items() if k.isalnum()
            },
            "schema_version": data["schema_version"],
        }
        version = data["schema_version"]["major"]
        if version != schema.SCHEMA_VERSION[0]:
            raise Error(f"this PyTorch does not read schema version {version}", "unsupported")
        program = self._copy_record(schema.ExportedProgram, kept)
        if self._refused:
            names = ", ".join(sorted(self._refused))
            raise Error(f"it calls what is not supported in a .pt2 file: {names}", "unsupported")
        return program
