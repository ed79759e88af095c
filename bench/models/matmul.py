"""One matrix product."""

import copy

import torch

from . import Work, count_bytes

_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Product(torch.nn.Module):
    def __init__(self, traits: list[str], weight: torch.Tensor | None) -> None:
        super().__init__()
        self.traits = traits
        self.weight = None if weight is None else torch.nn.Parameter(weight)

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor]:
        a, b = operands[0], operands[1] if self.weight is None else self.weight
        return ((a.mT if "ta" in self.traits else a) @ (b.mT if "tb" in self.traits else b),)


def product(dtype: str, sizes: list[int], traits: list[str]) -> Work:
    *batch, m, k, n = sizes
    a = torch.randn(*batch, *((k, m) if "ta" in traits else (m, k))).to(_DTYPES[dtype])
    b = (torch.randn(*batch, *((n, k) if "tb" in traits else (k, n))) / k**0.5).to(a.dtype)
    model, inputs = (
        (Product(traits, b), [a]) if "const" in traits else (Product(traits, None), [a, b])
    )
    reference = None if dtype == "f32" else copy.deepcopy(model).float()
    return Work(model, tuple(inputs), reference, count_bytes(a, b))
