"""The op that decodes the blocks of a quantised GGUF tensor.

The compiler defines it, and keeps the blocks quantised under a matmul or an embedding. Eager
PyTorch runs the `gguf` package's dequantiser, which gives the same numbers.
"""

from dataclasses import dataclass

import gguf
import numpy as np
import torch

from ... import _compiler
from ..._errors import Error


@dataclass(frozen=True)
class BlockFormat:
    name: str
    # Its number in GGUF files.
    ggml_type: int
    # What one block holds, and its size.
    block_elements: int
    block_bytes: int


# Those that can be decoded, by names such as "Q4_K".
FORMATS = {row[0]: BlockFormat(*row) for row in _compiler.list_block_formats()}


def get_format(name: str) -> BlockFormat:
    if name not in FORMATS:
        message = f"the block format '{name}' is not supported; these are: {', '.join(FORMATS)}"
        raise Error(message, "unsupported")
    return FORMATS[name]


def _make_result(blocks: torch.Tensor, format: str) -> torch.Tensor:
    stored = get_format(format)
    torch._check(
        blocks.dtype == torch.uint8
        and blocks.ndim > 0
        and blocks.size(-1) % stored.block_bytes == 0,
        lambda: f"expected uint8 rows of whole {format} blocks, got {blocks.dtype} {blocks.shape}",
    )
    elements = blocks.size(-1) // stored.block_bytes * stored.block_elements
    return blocks.new_empty((*blocks.shape[:-1], elements), dtype=torch.float32)


@torch.library.custom_op("rushlight::decode_blocks", mutates_args=())
def decode_blocks(blocks: torch.Tensor, format: str) -> torch.Tensor:
    """From uint8 [..., row bytes], as GGUF tensors are read, to float32 [..., elements]."""
    result = _make_result(blocks, format)
    if result.numel() > 0:
        ggml_type = gguf.GGMLQuantizationType[format]
        with np.errstate(all="ignore"):
            result.numpy()[...] = gguf.dequantize(blocks.contiguous().numpy(), ggml_type)
    return result


decode_blocks.register_fake(_make_result)
