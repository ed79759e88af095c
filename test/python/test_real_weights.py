"""An export that someone posted, with the published weights of its model."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, GPT2ForSequenceClassification
from transformers.pytorch_utils import Conv1D

PROGRAM = Path(__file__).resolve().parents[3] / "shared/programs/distilgpt2.mlir"


def list_parameters(model):
    """In the order of the export's `_param_constantN`."""
    for module in model.modules():
        own = list(module.parameters(recurse=False))
        yield from reversed(own) if isinstance(module, Conv1D) else own


@pytest.mark.skipif(not PROGRAM.exists(), reason="it needs ../shared/programs")
def test_distilgpt2_agrees_with_transformers(rushlight):
    torch.manual_seed(0)  # The classifier's head is not published.
    model = GPT2ForSequenceClassification.from_pretrained(
        "distilbert/distilgpt2", num_labels=2
    ).eval()
    text = "A rushlight is a candle made by soaking the dried pith of a rush in fat. " * 9
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = torch.tensor([tokenizer(text).input_ids[:128]])

    weights = {
        f"_param_constant{n}": each.detach() for n, each in enumerate(list_parameters(model))
    }
    for layer in range(model.config.n_layer):
        mask = torch.ones(1, 1, 1024, 1024, dtype=torch.uint8).tril()
        weights[f"_tensor_constant{3 * layer + 1}"] = mask
    save_file(weights, "weights.safetensors")
    save_file({"0": tokens}, "in.safetensors")
    files = ["--parameters=weights.safetensors", "--input=@in.safetensors"]
    rushlight("run", PROGRAM, *files, "--output=@out.safetensors")
    Path("weights.safetensors").unlink()
    with torch.inference_mode():
        expected = model(tokens).logits
    torch.testing.assert_close(load_file("out.safetensors")["0"], expected, rtol=1e-4, atol=1e-4)
