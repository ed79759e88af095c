"""Builds a workload's model, with its inputs, the expected results and its count of FLOPs."""

import math
from dataclasses import replace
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


def _count_convolution_backward(gradient: Any, _: Any, weight: Any, *others: Any, **__: Any) -> int:
    """PyTorch's own count ignores groups. No convolution that is trained here is transposed."""
    wants_image, wants_weight, _ = others[-1]
    return int(2 * math.prod(gradient) * math.prod(weight[1:]) * (wants_image + wants_weight))


def _count_matmul(a: Any, b: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(a) * b[-1])


def _count_recurrent_layer(frames: Any, input_weight: Any, weight: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(frames[:-1]) * (math.prod(input_weight) + math.prod(weight)))


def _run_reference(
    model: torch.nn.Module, inputs: models.Inputs, is_training: bool
) -> tuple[list[torch.Tensor], int]:
    """Gives its results, and its FLOPs."""
    aten = torch.ops.aten
    counts = {
        aten._scaled_dot_product_flash_attention_for_cpu: _count_attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _count_attention_backward,
        aten.convolution_backward: _count_convolution_backward,
        aten._int_mm: _count_matmul,
        aten._grouped_mm: _count_matmul,
        aten.mkldnn_rnn_layer: _count_recurrent_layer,
    }
    counter = FlopCounterMode(display=False, custom_mapping=counts)
    with counter, torch.set_grad_enabled(is_training):
        results = list(model(*[x.float() if x.is_floating_point() else x for x in inputs]))
        if is_training:
            results[0].backward()
    return results + (summarize_gradients(model) if is_training else []), counter.get_total_flops()


def make(case: Case) -> Facts:
    """The facts have the FLOPs of each sample."""
    work, flops = models.build(case.workload), {}
    reference, work.reference = work.reference or work.model, None
    torch.save(work, case.folder / "work.pt")
    if case.workload.narrowing:
        torch.save(replace(work, model=reference), case.folder / "wide.pt")
    for name, inputs in (work.samples or {"": work.inputs}).items():
        case.save_arrays(f"inputs{name}", [to_array(each) for each in inputs])
        expected, flops[name] = _run_reference(reference, inputs, case.workload.is_training)
        case.save_arrays(f"expected{name}", [to_array(each) for each in expected])
    return {"flops": flops, "bytes": work.bytes_read}


def load(case: Case, *, is_for_peer: bool = False) -> models.Work:
    """A peer that narrows a model in its own way gets it in f32."""
    name = "wide.pt" if is_for_peer and case.workload.narrowing else "work.pt"
    work: models.Work = torch.load(case.folder / name, weights_only=False)
    return work
