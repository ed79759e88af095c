"""Spells a call of any op of PyTorch, going by its schema."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from .. import _compiler
from . import promotion
from .module_text import ModuleText
from .writer import Value, Writer, spell_tensor_type, spell_type

# These views only set a flag on the tensor. Nothing writes through them in a functional graph.
_LAZY_VIEWS = {
    "aten._conj": "aten.conj_physical",
    "aten._conj_copy": "aten.conj_physical",
    "aten._neg_view": "aten.neg",
    "aten._neg_view_copy": "aten.neg",
}


def get_op_name(op: OpOverload) -> str:
    name = str(op).removesuffix(".default")
    return _LAZY_VIEWS.get(name, name)


def _spell_element_type(list_type: Any) -> str:
    return re.sub(
        r"Optional\[(.*)\]",
        r"optional<\1>",
        str(list_type.getElementType()).replace("Tensor", "vtensor").replace("SymInt", "int"),
    )


class OpCalls:
    def __init__(
        self,
        writer: Writer,
        text: ModuleText,
        values: Mapping[Node, Any],
        default_dtype: torch.dtype,
    ) -> None:
        """`values` has those of the nodes so far."""
        self._writer, self._text, self._values = writer, text, values
        self._default_dtype = default_dtype

    def get_operand(self, value: Any, type_: Any = None) -> Value:
        """`type_` is the one in the op's schema."""
        if isinstance(type_, torch.OptionalType):
            type_ = type_.getElementType()
        if isinstance(value, Node):
            value = self._values[value]
        if isinstance(value, Value):
            return value
        if isinstance(value, list | tuple):
            is_list = isinstance(type_, torch.ListType)
            items = [
                self.get_operand(x, type_.getElementType() if is_list else None) for x in value
            ]
            return self._writer.make_list(items, _spell_element_type(type_) if is_list else "any")
        is_float = isinstance(type_, torch.FloatType) and isinstance(value, int)
        return self._writer.make_constant(float(value) if is_float else value)

    def _make_complex(self, number: complex, example: Any) -> Value:
        """The dialect has no complex numbers, but ops take a tensor of rank 0 for one."""
        dtype = promotion.get_result_dtype(example)
        dtype = dtype if dtype and dtype.is_complex else torch.complex128
        tensor = torch.tensor(number, dtype=dtype, device="cpu")
        return self._text.add_literal(None, tensor)

    def _convert(self, value: Any, dtype: torch.dtype) -> Any:
        example = value.meta["val"] if isinstance(value, Node) else value
        type_ = spell_tensor_type(getattr(example, "shape", ()), dtype)
        if isinstance(example, torch.Tensor):
            name, rest = "aten.to.dtype", [dtype, False, False, None]
        else:
            name, rest = "aten.scalar_tensor", [dtype, None, None, None]
        return self._writer.compute(name, list(map(self.get_operand, [value, *rest])), type_)

    def _bind_operands(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> list[Any]:
        parameters = op._schema.arguments
        values = {each.name: kwargs.get(each.name, each.default_value) for each in parameters}
        values.update(zip(list(values), args, strict=False))
        dtype = promotion.find_implied_dtype(op, values, example, self._default_dtype)
        if dtype and "dtype" in values:
            values["dtype"] = dtype
        elif dtype:
            tensors = [x.name for x in parameters if isinstance(x.type, torch.TensorType)]
            # The others are promoted to it.
            first = next((name for name in tensors if name != "condition"), None)
            if first and not isinstance(values[first], complex):
                values[first] = self._convert(values[first], dtype)
        return [
            self._make_complex(value, example) if isinstance(value, complex) else value
            for value in values.values()
        ]

    def _drop_if_unused(self, result: Value, example: Any) -> Value:
        """On a GPU, PyTorch leaves some results empty that only the CPU's gradients read."""
        is_cuda = isinstance(example, torch.Tensor) and example.is_cuda
        if not is_cuda or list(map(str, example.shape)) != ["0"]:
            return result
        empty: Value = self.call_op(
            torch.ops.aten.zeros.default, [[0]], {"dtype": example.dtype}, example
        )
        return empty

    def call_op(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> Any:
        """`example` is like the result."""
        name, operands = get_op_name(op), []
        values = self._bind_operands(op, args, kwargs, example)
        for position, (parameter, value) in enumerate(
            zip(op._schema.arguments, values, strict=True)
        ):
            if isinstance(value, int) and (length := getattr(parameter, "N", None)):
                value = [value] * length
            operands.append(self.get_operand(value, parameter.type))
            # Python passes a number for a tensor, which the dialect has other overloads for.
            is_number = "tensor" not in operands[-1].type and value is not None
            if position == 1 and isinstance(parameter.type, torch.TensorType) and is_number:
                renamed = name.replace(".Tensor", ".Scalar")
                name = renamed if _compiler.is_op_defined(renamed) else name

        returns = op._schema.returns
        if len(returns) != 1:
            results = self._writer.call(name, operands, [spell_type(x) for x in example or ()])
            return list(map(self._drop_if_unused, results, example or ()))
        if not isinstance(returns[0].type, torch.ListType):
            return self._writer.compute(name, operands, spell_type(example))
        type_ = f"!torch.list<{_spell_element_type(returns[0].type)}>"
        items = self._writer.compute(name, operands, type_)
        return self._writer.call("prim.ListUnpack", [items], [spell_type(x) for x in example or ()])
