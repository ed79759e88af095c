"""The workloads as PyTorch modules with seeded weights and inputs."""

import importlib
from dataclasses import dataclass

import torch

from ..catalog import Workload


@dataclass
class Work:
    # It gives a tuple of tensors.
    model: torch.nn.Module
    inputs: tuple[torch.Tensor, ...]
    # The same function in f32, where `model` has a narrower type.
    reference: torch.nn.Module | None = None
    # What a call must read from memory, where that is its limit.
    bytes_read: int = 0


def count_bytes(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def vary_vectors(model: torch.nn.Module) -> None:
    """Biases and norms start as zeros and ones, which an engine could optimise away."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)


@torch.no_grad()
def build(workload: Workload) -> Work:
    module, function = workload.builder.split(".")
    torch.manual_seed(0)
    builder = getattr(importlib.import_module(f".{module}", __name__), function)
    work: Work = builder(**workload.arguments)
    work.model.train(workload.is_training).requires_grad_(workload.is_training)
    return work
