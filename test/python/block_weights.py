"""Random weights in GGUF's block formats and in half precision, and programs that use them."""

import torch
import torch.nn.functional as F
from harness import Program, argument
from quantized_weights import roundable

from rushlight.llm._capture.blocks import FORMATS, decode_blocks

# The rows are such that rounding them to int8 changes nothing.
CLOSE = {"rtol": 1e-4, "atol": 0.02}


class Weight:
    """Random bytes, in those blocks whose elements come out finite and near 1."""

    def __init__(self, name, *sizes):
        self.name = name
        if name in ("float16", "bfloat16"):
            self.stored = torch.randn(sizes).to(getattr(torch, name))
            return
        stored = FORMATS[name]
        blocks = torch.randint(0, 256, (4000, stored.block_bytes), dtype=torch.uint8)
        greatest = decode_blocks(blocks, name).abs().amax(1)
        blocks = blocks[(greatest > 0.05) & (greatest < 4)]
        picks = torch.randint(len(blocks), (*sizes[:-1], sizes[-1] // stored.block_elements))
        self.stored = blocks[picks].flatten(-2)

    def __call__(self):
        return (
            decode_blocks(self.stored, self.name) if self.name in FORMATS else self.stored.float()
        )


def multiply(weight, *row_counts, sizes="static"):
    def products():
        matrix = weight()
        for rows in row_counts:
            yield F.linear(argument(roundable, rows, matrix.shape[1]), matrix)

    return Program(products, sizes=sizes)
