"""The inputs that a file declares, and values for those of a file that has no samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..case import Failure
from .catalog import Inputs


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    # A dynamic size is its name, which may be empty.
    sizes: list[int | str]


def read_inputs(path: Path) -> list[Input]:
    graph = onnx.load(path, load_external_data=False).graph
    weights = {each.name for each in graph.initializer}
    return [
        Input(
            each.name,
            onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type),
            [size.dim_value or size.dim_param for size in each.type.tensor_type.shape.dim],
        )
        for each in graph.input
        if each.name not in weights
    ]


def bind_sizes(declared: list[Input], inputs: Inputs) -> dict[str, int]:
    """The value of each named size."""
    return {
        size: value
        for each in declared
        for size, value in zip(each.sizes, inputs[each.name].shape, strict=True)
        if isinstance(size, str) and size
    }


def draw_inputs(declared: list[Input], sizes: dict[str, int]) -> Inputs:
    """Floats are normal. Integers and bools are 1, which suits tokens and masks alike."""
    generator, inputs = np.random.default_rng(0), {}
    for each in declared:
        shape = []
        for axis, size in enumerate(each.sizes):
            name = size or f"{each.name}.{axis}"
            if isinstance(name, str) and name not in sizes and axis > 0:
                raise Failure(f"the input '{each.name}' needs --size={name}=N")
            shape.append(sizes.get(name, 1) if isinstance(name, str) else name)
        values = generator.standard_normal(shape) if each.dtype.kind == "f" else np.ones(shape)
        inputs[each.name] = values.astype(each.dtype)
    return inputs
