"""One matrix product."""

import copy

import torch

from . import Work, count_bytes

_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Product(torch.nn.Module):
    def __init__(self, traits: list[str], weight: torch.Tensor | None) -> None:
        super().__init__()
        self.traits = traits
        self.weight = None if weight is None else torch.nn.Parameter(weight, requires_grad=False)

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor]:
        a, b = operands[0], operands[1] if self.weight is None else self.weight
        multiply = torch.matmul if a.is_floating_point() else torch._int_mm
        a = a.transpose(-1, -2) if "ta" in self.traits else a
        return (multiply(a, b.transpose(-1, -2) if "tb" in self.traits else b),)


def _draw(sizes: list[int], dtype: str, scale: float) -> torch.Tensor:
    if dtype == "i8":
        return torch.randint(-128, 128, sizes, dtype=torch.int8)
    return (scale * torch.randn(sizes)).to(_DTYPES[dtype])


def product(dtype: str, sizes: list[int], traits: list[str]) -> Work:
    *batch, m, k, n = sizes
    a = _draw([*batch, *((k, m) if "ta" in traits else (m, k))], dtype, 1)
    b = _draw([*batch, *((n, k) if "tb" in traits else (k, n))], dtype, k**-0.5)
    model, inputs = (
        (Product(traits, b), [a]) if "const" in traits else (Product(traits, None), [a, b])
    )
    reference = None if dtype in ("f32", "i8") else copy.deepcopy(model).float()
    return Work(model, tuple(inputs), reference, count_bytes(a, b))
