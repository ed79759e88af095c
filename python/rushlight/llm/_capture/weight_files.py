"""Writes a safetensors file a tensor at a time, which the format's own library cannot."""

import json
import os
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from transformers.modeling_utils import str_to_torch_dtype

from ..._errors import Error
from .definition import Tensors

_DTYPE_NAMES = {dtype: name for name, dtype in str_to_torch_dtype.items()}
_ALIGNMENT = 64


def write_once(path: Path, described: Tensors, compute: Callable[[str], torch.Tensor]) -> None:
    """The file appears whole or not at all. One that already has these tensors is kept."""
    # The format allows no gaps, so only this order keeps every tensor aligned.
    keys = sorted(described, key=lambda key: -described[key].itemsize)
    table, size = {}, 0
    for key in keys:
        tensor = described[key]
        table[key] = {
            "dtype": _DTYPE_NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [size, size := size + tensor.nbytes],
        }
    text = json.dumps(table).encode()
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    header = struct.pack("<Q", len(text)) + text
    try:
        if _starts_with(path, header) and path.stat().st_size == len(header) + size:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            with draft.open("wb") as file:
                file.write(header)
                for key in keys:
                    file.write(compute(key).contiguous().view(-1).view(torch.uint8).numpy().data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error


def _starts_with(path: Path, start: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start
