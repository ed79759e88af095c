"""Writes a workload as ONNX, in the form that suits the peers that read it."""

from typing import Any
from unittest import mock

import torch
import transformers

from . import work
from .case import Case, Facts
from .models import Work


def name_inputs(loaded: Work) -> list[str]:
    return [f"input{number}" for number in range(len(loaded.inputs))]


def make_onnx(case: Case) -> Facts:
    loaded, path = work.load(case, is_for_peer=True), case.folder / "model.onnx"
    layer: Any
    for layer in list(loaded.model.modules()):
        # A layer that exports badly, or not at all, knows another way to the same results.
        if hasattr(layer, "suit_onnx"):
            layer.suit_onnx()
        # The default attention exports with a test for NaN, which stops the peers' fusions.
        if isinstance(layer, transformers.PreTrainedModel):
            layer.set_attn_implementation("eager")
    names = name_inputs(loaded)
    axes = {name: list(each) for name, each in zip(names, loaded.symbols, strict=False)}
    # No input packs several texts, and the search for them needs an op that the exporter lacks.
    with mock.patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None):
        # The peers' fusions look for what the older exporter writes.
        torch.onnx.export(
            loaded.model, loaded.inputs, path, dynamo=False, input_names=names, dynamic_axes=axes
        )
    return {}
