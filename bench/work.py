"""Builds a workload's model, with its inputs, the expected results and its count of FLOPs."""

import math
from typing import Any

import ml_dtypes
import torch
from torch.utils.flop_counter import FlopCounterMode

from . import models
from .case import Array, Case, Facts

_GRADIENT_SAMPLES = 4096


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        array: Array = tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return array
    return tensor.numpy()


def summarize_gradients(model: torch.nn.Module) -> list[torch.Tensor]:
    """The norm of each gradient, and evenly spaced elements of all."""
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    samples = [each[:: len(each) // _GRADIENT_SAMPLES + 1] for each in gradients]
    return [torch.stack([each.norm() for each in gradients]), torch.cat(samples)]


def _count_attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    """From the shapes. Masked positions count, as the program has them."""
    return int(2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1]))


def _count_attention_backward(_: Any, *shapes: Any, **__: Any) -> int:
    return 2 * _count_attention(*shapes)


def make(case: Case) -> Facts:
    work, is_training = models.build(case.workload), case.workload.is_training
    reference, work.reference = work.reference or work.model, None
    torch.save(work, case.folder / "work.pt")
    case.save_arrays("inputs", [to_array(each) for each in work.inputs])

    aten = torch.ops.aten
    counts = {
        aten._scaled_dot_product_flash_attention_for_cpu: _count_attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _count_attention_backward,
    }
    inputs = [each.float() if each.is_floating_point() else each for each in work.inputs]
    counter = FlopCounterMode(display=False, custom_mapping=counts)
    with counter, torch.set_grad_enabled(is_training):
        expected = list(reference(*inputs))
        if is_training:
            expected[0].backward()
    if is_training:
        expected += summarize_gradients(reference)
    case.save_arrays("expected", [to_array(each) for each in expected])
    return {"flops": counter.get_total_flops(), "bytes": work.bytes_read}


def load(case: Case) -> models.Work:
    work: models.Work = torch.load(case.folder / "work.pt", weights_only=False)
    return work
