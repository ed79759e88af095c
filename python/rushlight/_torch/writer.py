"""Spells one function of the Torch dialect."""

import contextlib
import functools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Error

# PyTorch's code for each dtype, and its name in the Torch dialect.
_DTYPES = {
    torch.uint8: (0, "ui8"),
    torch.int8: (1, "si8"),
    torch.int16: (2, "si16"),
    torch.int32: (3, "si32"),
    torch.int64: (4, "si64"),
    torch.float16: (5, "f16"),
    torch.float32: (6, "f32"),
    torch.float64: (7, "f64"),
    torch.complex32: (8, "complex<f16>"),
    torch.complex64: (9, "complex<f32>"),
    torch.complex128: (10, "complex<f64>"),
    torch.bool: (11, "i1"),
    torch.bfloat16: (15, "bf16"),
    torch.float8_e5m2: (23, "f8E5M2"),
    torch.float8_e4m3fn: (24, "f8E4M3FN"),
    torch.float8_e5m2fnuz: (25, "f8E5M2FNUZ"),
    torch.float8_e4m3fnuz: (26, "f8E4M3FNUZ"),
    torch.float8_e8m0fnu: (44, "f8E8M0FNU"),
    torch.float4_e2m1fn_x2: (45, "f4E2M1FN"),
}
_CODES: dict[object, int] = {
    **{dtype: code for dtype, (code, _) in _DTYPES.items()},
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}

INT, FLOAT, BOOL, NONE = "!torch.int", "!torch.float", "!torch.bool", "!torch.none"


class Value(NamedTuple):
    name: str
    type: str


@functools.lru_cache(1024)
def quote(text: str) -> str:
    def escape(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"

    return '"' + "".join(map(escape, text.encode(errors="backslashreplace"))) + '"'


def quote_if_needed(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else quote(name)


def explain_unsupported(tensor: torch.Tensor) -> str | None:
    if tensor.dtype not in _DTYPES:
        return f"the dtype {tensor.dtype} is not supported"
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    # ROCm's tensors call themselves CUDA's.
    if not is_dense or not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
        return (
            f"a tensor is {tensor.layout} on {tensor.device}; "
            "only dense tensors on the CPU or an NVIDIA GPU work"
        )
    return None


def _require_supported(tensor: torch.Tensor) -> None:
    # A model on the meta device can be exported without its weights.
    if not (tensor.is_meta and tensor.dtype in _DTYPES) and (why := explain_unsupported(tensor)):
        raise Error(why, "unsupported")


def spell_tensor_type(sizes: Sequence[Any], dtype: torch.dtype) -> str:
    """A size that is symbolic or negative is left open."""
    if dtype not in _DTYPES:
        raise Error(f"the dtype {dtype} is not supported", "unsupported")
    spelled = ",".join(str(size) if str(size).isdigit() else "?" for size in sizes)
    return f"!torch.vtensor<[{spelled}],{_DTYPES[dtype][1]}>"


def spell_type(example: Any, order: Sequence[int] = ()) -> str:
    """The type of a value like `example`, for a tensor with its axes in `order`."""
    if isinstance(example, torch.Tensor):
        _require_supported(example)
        sizes = [example.shape[axis] for axis in order or range(example.ndim)]
        return spell_tensor_type(sizes, example.dtype)
    for kinds, name in (
        ((bool, torch.SymBool), BOOL),
        ((int, torch.SymInt), INT),
        ((float, torch.SymFloat), FLOAT),
        ((type(None),), NONE),
    ):
        if isinstance(example, kinds):
            return name
    raise Error(f"a value of type {type(example).__name__} is not supported", "unsupported")


def as_mutable(type_: str) -> str:
    return type_.replace("!torch.vtensor", "!torch.tensor")


def spell_builtin_type(tensor: torch.Tensor) -> str:
    _require_supported(tensor)
    return f"tensor<{'x'.join([*map(str, tensor.shape), _DTYPES[tensor.dtype][1]])}>"


def spell_bytes(tensor: torch.Tensor) -> str:
    dense = (
        tensor.detach()
        .cpu()
        .resolve_conj()
        .resolve_neg()
        .clone(memory_format=torch.contiguous_format)
    )
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy().data.hex()


def join_names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def join_types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def spell_operands(values: Sequence[Value]) -> str:
    return f" {join_names(values)} : {join_types(values)}" if values else ""


class Writer:
    def __init__(self) -> None:
        self.arguments: list[Value] = []
        # Appended to each op: empty, or " loc(...)".
        self.location = ""
        self._argument_names: set[str] = set()
        self._constants: dict[str, Value] = {}
        self._lines: list[str] = []
        self._count = 0
        self._indent = "    "

    def make_values(self, types: Sequence[str]) -> list[Value]:
        self._count += len(types)
        return [Value(f"%{self._count - len(types) + n}", type_) for n, type_ in enumerate(types)]

    def add_argument(self, name: str, type_: str) -> Value:
        name = "%" + re.sub(r"^(?![A-Za-z_])|\W", "_", name, flags=re.ASCII)
        while name in self._argument_names:
            name += "_"
        self._argument_names.add(name)
        self.arguments.append(Value(name, type_))
        return self.arguments[-1]

    def count_lines(self) -> int:
        return len(self._lines)

    def add_line(self, text: str, *, is_whole: bool = True) -> None:
        self._lines.append(f"{self._indent}{text}{self.location * is_whole}")

    def add(self, text: str, types: Sequence[str] = (), *, is_whole: bool = True) -> list[Value]:
        results = self.make_values(types)
        self.add_line(f"{join_names(results)} = {text}" if results else text, is_whole=is_whole)
        return results

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        outer = self._indent, self.location
        self._indent += "  "
        yield
        self._indent, self.location = outer

    def call(self, name: str, operands: Sequence[Value], types: Sequence[str] = ()) -> list[Value]:
        """Adds an op such as `aten.add.Tensor`."""
        if name.startswith(("aten.", "prim.", "prims.")) and operands:
            results = f" -> {', '.join(types)}" if types else ""
            return self.add(f"torch.{name}{spell_operands(operands)}{results}", types)
        signature = f"({join_types(operands)}) -> ({', '.join(types)})"
        text = f"torch.operator {quote('torch.' + name)}({join_names(operands)}) : {signature}"
        return self.add(text, types)

    def compute(self, name: str, operands: Sequence[Value], type_: str) -> Value:
        return self.call(name, operands, [type_])[0]

    def permute(self, tensor: Value, axes: Sequence[int], type_: str) -> Value:
        """No axes leave the tensor as it is."""
        if not axes:
            return tensor
        spelled = self.make_list([self.make_constant(axis) for axis in axes], "int")
        return self.compute("aten.permute", [tensor, spelled], type_)

    def make_list(self, items: Sequence[Value], element_type: str) -> Value:
        type_ = f"!torch.list<{element_type}>"
        text = f"torch.prim.ListConstruct {join_names(items)} : ({join_types(items)}) -> {type_}"
        return self.add(text, [type_])[0]

    def make_constant(self, value: Any) -> Value:
        """Constants come first in the function, so that every region sees them."""
        if value is None:
            text, type_ = "none", NONE
        elif isinstance(value, bool):
            text, type_ = f"bool {str(value).lower()}", BOOL
        elif isinstance(value, int) and -(2**63) <= value < 2**63:
            text, type_ = f"int {int(value)}", INT
        elif isinstance(value, float):
            is_plain = re.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?", repr(float(value)))
            digits = repr(float(value)) if is_plain else "0x" + struct.pack(">d", value).hex()
            text, type_ = f"float {digits}", FLOAT
        elif isinstance(value, str):
            text, type_ = f"str {quote(value)}", "!torch.str"
        elif isinstance(value, torch.device):
            text, type_ = f"device {quote(str(value))}", "!torch.Device"
        elif (
            isinstance(value, torch.dtype | torch.layout | torch.memory_format) and value in _CODES
        ):
            text, type_ = f"int {_CODES[value]}", INT
        else:
            raise Error(f"the operand {value!r} is not supported", "unsupported")
        if text not in self._constants:
            self._constants[text] = self.make_values([type_])[0]
        return self._constants[text]

    def spell_function(self, name: str, results: Sequence[Value]) -> list[str]:
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        return [
            f"  func.func @{quote_if_needed(name)}({arguments}) -> ({join_types(results)}) "
            "attributes {torch.assume_strict_symbolic_shapes} {",
            *(f"    {v.name} = torch.constant.{text}" for text, v in self._constants.items()),
            *self._lines,
            f"    return{spell_operands(results)}",
            "  }",
        ]
