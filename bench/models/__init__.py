"""The workloads as PyTorch modules with seeded weights and inputs."""

import importlib
from dataclasses import dataclass, field

import torch

from ..catalog import Workload

Inputs = tuple[torch.Tensor, ...]


@dataclass
class Work:
    # It gives a tuple of tensors.
    model: torch.nn.Module
    inputs: Inputs
    # The same function in f32, where `model` has a narrower type.
    reference: torch.nn.Module | None = None
    # What a call must read from memory, where that is its limit.
    bytes_read: int = 0
    # For each input, the dimensions whose sizes are symbolic.
    symbols: tuple[tuple[int, ...], ...] = ()
    # The inputs of the workloads that share one export, for which `inputs` are the example.
    samples: dict[str, Inputs] = field(default_factory=dict)
    # From these, static quantisation learns the ranges of the activations.
    calibration: list[Inputs] = field(default_factory=list)

    def get_sample(self, name: str) -> Inputs:
        return self.samples[name] if name else self.inputs

    def describe_symbols(self) -> torch.export.ShapesCollection | None:
        """As `dynamic_shapes`, for an export on `inputs`."""
        shapes = torch.export.ShapesCollection()
        for tensor, dimensions in zip(self.inputs, self.symbols, strict=False):
            shapes[tensor] = dict.fromkeys(dimensions, torch.export.Dim.DYNAMIC)
        return shapes if self.symbols else None


class Tupled(torch.nn.Module):
    """Gives the model's result, or one item of it, as a tuple."""

    def __init__(self, model: torch.nn.Module, key: str | int | None = None) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor]:
        result = self.model(*inputs)
        return (result if self.key is None else result[self.key],)


def count_bytes(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def vary_vectors(model: torch.nn.Module) -> None:
    """Biases and norms start as zeros and ones, which an engine could optimise away."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)


def settle_batch_norms(model: torch.nn.Module, images: torch.Tensor) -> None:
    """With the statistics of a batch, activations neither die out nor blow up."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model.train()(torch.randn(4, *images.shape[1:]))


@torch.no_grad()
def build(workload: Workload) -> Work:
    module, function = workload.builder.split(".")
    torch.manual_seed(0)
    builder = getattr(importlib.import_module(f".{module}", __name__), function)
    work: Work = builder(**workload.arguments)
    for model in filter(None, (work.model, work.reference)):
        # Not train(), which a graph from torch.export refuses.
        for layer in model.modules():
            layer.training = workload.is_training
        model.requires_grad_(workload.is_training)
    return work
