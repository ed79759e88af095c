"""Static int8 quantisation by torchao's PT2E, with its defaults for x86."""

import copy
import io
from typing import Any

import torch
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer

from . import Inputs


class _Archived(torch.nn.Module):
    """Unlike the module of an exported program, it can be pickled."""

    def __init__(self, archive: bytes) -> None:
        super().__init__()
        self.archive = archive
        self.layers = torch.export.load(io.BytesIO(archive)).module(check_guards=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archived, (self.archive,)

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.layers(*inputs)


def quantize(model: torch.nn.Module, calibration: list[Inputs]) -> torch.nn.Module:
    quantizer = x86_inductor_quantizer.X86InductorQuantizer()
    quantizer.set_global(x86_inductor_quantizer.get_default_x86_inductor_quantization_config())
    graph = torch.export.export(copy.deepcopy(model), calibration[0]).module(check_guards=False)
    observed = quantize_pt2e.prepare_pt2e(graph, quantizer)
    for inputs in calibration:
        observed(*inputs)
    converted, archive = quantize_pt2e.convert_pt2e(observed), io.BytesIO()
    torch.export.save(torch.export.export(converted, calibration[0]), archive)
    return _Archived(archive.getvalue())
