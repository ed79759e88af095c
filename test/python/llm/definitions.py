"""Runs a model's definition in eager PyTorch."""

import torch
from tiny_models import VOCABULARY

from rushlight.llm._capture import defining
from rushlight.llm._capture.checkpoints import CheckpointTensors
from rushlight.llm._capture.gguf_file import GgufFile
from rushlight.llm._sources import resolve

# More than a tiny model's window holds.
TOKENS = torch.randint(3, VOCABULARY, (1, 40), generator=torch.Generator().manual_seed(0))


def define(path, folder=None, quantize=None):
    return defining.define(resolve(path), folder, quantize)


def read_data(definition):
    path = definition.weight_file
    return GgufFile(path) if path.suffix == ".gguf" else CheckpointTensors(path)


def compute_logits(definition):
    weights = dict(definition.compute_weights(read_data(definition)))
    return torch.func.functional_call(definition.model, weights, TOKENS).logits


def check_logits(definition, model):
    with torch.no_grad():
        expected = model(TOKENS).logits
    torch.testing.assert_close(compute_logits(definition), expected, rtol=1e-4, atol=5e-5)
