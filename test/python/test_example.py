"""The program that scripts/quickstart runs."""

import re
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/transformer.mlir"


def transformer(tokens, weights):
    def normalize(x, key):
        return F.layer_norm(x, [128], weights[key])

    def linear(x, key):
        return F.linear(x, weights[key])

    x = weights["token_embedding"][tokens] + weights["position_embedding"]
    for layer in ["layers.0.", "layers.1."]:
        normed = normalize(x, layer + "attention_norm")
        projections = [linear(normed, layer + name) for name in ["query", "key", "value"]]
        q, k, v = (projection.view(32, 4, 32).transpose(0, 1) for projection in projections)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(mixed.transpose(0, 1).flatten(1), layer + "output")
        wide = linear(normalize(x, layer + "mlp_norm"), layer + "up")
        x = x + linear(F.gelu(wide), layer + "down")
    return linear(normalize(x, "final_norm")[-1], "head")


def test_agrees_with_pytorch(rushlight):
    torch.manual_seed(0)
    weights = {}
    for key, sizes in re.findall(r"dense_resource<(\S+)> : tensor<(\S+)xf32>", EXAMPLE.read_text()):
        shape = [int(size) for size in sizes.split("x")]
        weights[key] = torch.randn(shape) / shape[-1] ** 0.5 + (len(shape) == 1)
    tokens = torch.randint(64, [32])
    save_file(weights, "weights.safetensors")
    save_file({"0": tokens}, "in.safetensors")
    files = ["--parameters=weights.safetensors", "--input=@in.safetensors"]
    rushlight("run", EXAMPLE, *files, "--output=@out.safetensors")
    torch.testing.assert_close(load_file("out.safetensors")["0"], transformer(tokens, weights))


def test_random_values_are_well_scaled(rushlight):
    rushlight("run", EXAMPLE, "--random-weights", "--random-inputs", "--output=@out.safetensors")
    assert 0.5 < load_file("out.safetensors")["0"].std() < 2
