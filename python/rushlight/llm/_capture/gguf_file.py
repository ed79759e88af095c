"""Reads the properties of a GGUF file and the table of its tensors.

The `gguf` package's reader takes seconds over a vocabulary, and that of `transformers` refuses the
later parts of a split file.
"""

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from ..._errors import Error
from .._model_files import list_gguf_parts
from .blocks import FORMATS, decode_blocks
from .definition import Tensors

FLOAT_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}

# By the number of a property's type, its code for `struct`.
_CODES = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class GgufTensor:
    key: str
    # One of FLOAT_TYPES, or a block format.
    type: str
    # In elements, the outermost first.
    sizes: tuple[int, ...]
    path: Path
    offset: int

    def describe(self) -> torch.Tensor:
        """As it is stored, on the meta device."""
        if self.type in FLOAT_TYPES:
            return torch.empty(self.sizes, dtype=FLOAT_TYPES[self.type], device="meta")
        blocks = FORMATS[self.type]
        row_bytes = self.sizes[-1] // blocks.block_elements * blocks.block_bytes
        return torch.empty((*self.sizes[:-1], row_bytes), dtype=torch.uint8, device="meta")

    def decode(self, stored: Tensors) -> torch.Tensor:
        """The recipe of its values."""
        tensor = stored[self.key]
        return tensor.float() if self.type in FLOAT_TYPES else decode_blocks(tensor, self.type)


class GgufFile(Mapping[str, torch.Tensor]):
    """All the parts of a file. As a mapping, it reads each tensor when that is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        parts = [_read_part(path.with_name(name)) for name in list_gguf_parts(path.name)]
        self.properties = parts[0][0]
        self.tensors = {tensor.key: tensor for _, tensors in parts for tensor in tensors}
        if (count := self.properties.get("split.count") or 1) != len(parts):
            raise self.make_error(
                f"this is one of {count} parts, whose names must end as in "
                f"'-00001-of-{count:05}.gguf'"
            )
        architecture = self.properties.get("general.architecture")
        if not isinstance(architecture, str):
            raise self.make_error("the file names no architecture")
        self.architecture = architecture

    @property
    def vocabulary(self) -> int:
        if "token_embd.weight" not in self.tensors:
            raise self.make_error("the file lacks the weight 'token_embd.weight'")
        return self.tensors["token_embd.weight"].sizes[0]

    def make_error(self, reason: str, kind: Any = "other") -> Error:
        return Error(f"{self.path}: {reason}", kind)

    def has_tensor(self, ending: str) -> bool:
        return any(key.endswith(ending) for key in self.tensors)

    def __getitem__(self, key: str) -> torch.Tensor:
        tensor = self.tensors[key]
        described = tensor.describe()
        data = np.fromfile(tensor.path, np.uint8, described.nbytes, offset=tensor.offset)
        return torch.from_numpy(data).view(described.dtype).view(described.shape)

    def __contains__(self, key: object) -> bool:
        return key in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.offset = 0

    def read(self, codes: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + codes, self.data, self.offset)
        self.offset += struct.calcsize("<" + codes)
        return values

    def read_string(self) -> str:
        start = self.offset + _LENGTH.size
        self.offset = start + _LENGTH.unpack_from(self.data, self.offset)[0]
        if self.offset > len(self.data):
            raise struct.error
        return self.data[start : self.offset].decode(errors="replace")

    def read_value(self, value_type: int) -> Any:
        if value_type == gguf.GGUFValueType.STRING:
            return self.read_string()
        if value_type != gguf.GGUFValueType.ARRAY:
            return self.read(_CODES[value_type])[0]
        element_type, count = self.read("IQ")
        if element_type in _CODES:
            return list(self.read(f"{count}{_CODES[element_type]}"))
        return [self.read_value(element_type) for _ in range(count)]


def _read_part(path: Path) -> tuple[dict[str, Any], list[GgufTensor]]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        cursor, length = _Cursor(data), len(data)
        try:
            _, version, tensor_count, property_count = cursor.read("4sIQQ")
            if version not in (2, 3):
                raise Error(f"{path}: only little-endian GGUF of version 2 or 3 can be read")
            properties = {
                cursor.read_string(): cursor.read_value(*cursor.read("I"))
                for _ in range(property_count)
            }
            table = [
                (
                    cursor.read_string(),
                    cursor.read("{}Q".format(*cursor.read("I"))),
                    cursor.read("IQ"),
                )
                for _ in range(tensor_count)
            ]
            alignment = properties.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
            start = -(-cursor.offset // alignment) * alignment
        except (struct.error, ArithmeticError, KeyError, RecursionError, TypeError):
            raise Error(f"{path}: the GGUF header is damaged or cut off") from None
    tensors = [
        GgufTensor(key, _name_type(path, key, ggml_type), sizes[::-1], path, start + offset)
        for key, sizes, (ggml_type, offset) in table
    ]
    for tensor in tensors:
        elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[tensor.type]]
        if not tensor.sizes or 0 in tensor.sizes or tensor.sizes[-1] % elements:
            raise Error(f"{path}: the file is damaged: '{tensor.key}' has impossible sizes")
        if tensor.offset + math.prod(tensor.sizes) // elements * size > length:
            raise Error(f"{path}: the file is cut off before the end of '{tensor.key}'")
    return properties, tensors


def _name_type(path: Path, key: str, ggml_type: int) -> str:
    names = {known.value: known.name for known in gguf.GGMLQuantizationType}
    name = names.get(ggml_type, f"number {ggml_type}")
    if name not in FLOAT_TYPES and name not in FORMATS:
        raise Error(
            f"{path}: '{key}' has the type {name}, which is not supported; these are: "
            f"{', '.join([*FLOAT_TYPES, *FORMATS])}",
            "unsupported",
        )
    return name
