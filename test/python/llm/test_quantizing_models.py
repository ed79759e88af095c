"""`quantize=`: the blocks' quality, and which weight gets which format."""

import gguf
import pytest
import safetensors.torch
import torch
from definitions import TOKENS, compute_logits, define, read_data
from tiny_gguf import save_gguf
from tiny_models import make_model, save_folder

import rushlight
from rushlight.llm._capture.blocks import FORMATS
from rushlight.llm._capture.quantizing_blocks import encode_blocks


def round_trip(values, format):
    blocks = encode_blocks(values, format).numpy()
    return torch.from_numpy(gguf.dequantize(blocks, gguf.GGMLQuantizationType[format]))


def measure_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


# On these values, llama.cpp's quantiser has the errors 0.0715 and 0.01776.
@pytest.mark.parametrize(("format", "limit"), [("Q4_K", 0.0715), ("Q6_K", 0.0178)])
def test_search_is_as_good_as_llama_cpps(format, limit):
    values = torch.randn(3, 200, 512, generator=torch.Generator().manual_seed(0)) * 0.02
    assert measure_error(round_trip(values, format), values) < limit


@pytest.mark.parametrize("format", ["Q4_K", "Q6_K"])
def test_awkward_blocks(format):
    noise = torch.randn(256, generator=torch.Generator().manual_seed(0))
    spike = torch.zeros(256).index_fill(0, torch.tensor(77), -3.0)
    rows = [torch.full((256,), 0.5), torch.full((256,), -0.5), spike, -spike, noise.abs() + 5]
    rows += [-noise.abs() - 5, noise * 1e4, noise * 1e-3]
    for row in rows:
        assert measure_error(round_trip(row, format), row) < 0.1
    for negligible in (torch.zeros(256), noise * 1e-38):
        assert not round_trip(negligible, format).any()


def find_format(definition, name):
    stored, weight = definition.stored[name], definition.model.get_parameter(name)
    if stored.dtype != torch.uint8:
        return None
    formats = (FORMATS[name] for name in ("Q4_K", "Q5_0", "Q6_K", "Q8_0"))
    bytes_each = stored.numel() / weight.numel()
    return next(f.name for f in formats if f.block_bytes / f.block_elements == bytes_each)


def test_formats_suit_the_weights(tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 40}
    save_folder(tmp_path, "qwen2_moe", num_experts=32, **sizes)
    definition = define(tmp_path, tmp_path / "store", "q4_k")
    expected = {
        "lm_head.weight": "Q6_K",
        "model.embed_tokens.weight": "Q4_K",
        "model.layers.0.self_attn.v_proj.weight": "Q4_K",
        "model.layers.1.self_attn.v_proj.weight": "Q6_K",
        "model.layers.0.self_attn.v_proj.bias": None,
        "model.layers.0.mlp.gate.weight": None,
        "model.layers.0.mlp.shared_expert_gate.weight": None,
        "model.layers.0.mlp.experts.gate_up_proj": "Q4_K",
        "model.layers.0.mlp.experts.down_proj": "Q5_0",
        "model.layers.1.mlp.experts.down_proj": "Q8_0",
        "model.layers.0.mlp.shared_expert.down_proj.weight": None,
    }
    assert {name: find_format(definition, name) for name in expected} == expected


@pytest.mark.parametrize("model_type", ["gpt2", "mixtral", "mamba2", "lfm2", "t5", "gpt_oss"])
@pytest.mark.parametrize(("mix", "limit"), [("q8_0", 0.007), ("q4_0", 0.1)])
def test_every_weight_comes_back(tmp_path, model_type, mix, limit):
    changes = {"num_local_experts": 4} if model_type == "gpt_oss" else {}
    model = save_folder(tmp_path, model_type, torch.bfloat16, **changes)
    definition = define(tmp_path, tmp_path / "store", mix)
    weights = definition.compute_weights(read_data(definition))
    errors = [measure_error(weights[name], weight) for name, weight in model.state_dict().items()]
    assert limit / 2 < max(errors) < limit


def test_blocks_run_along_the_inputs_of_a_transposed_layer(tmp_path):
    save_folder(tmp_path, "gpt2")
    definition = define(tmp_path, tmp_path / "store", "q8_0")
    assert definition.stored["transformer.h.0.mlp.c_fc.weight"].shape == (256, 2 * 34)
    assert "lm_head.weight" not in definition.stored


def test_gguf_file_is_quantised_only_if_it_holds_floats(tmp_path):
    model, path = make_model("llama"), tmp_path / "model.gguf"
    save_gguf(path, model, "F16")
    logits = compute_logits(define(path, tmp_path / "store", "q8_0"))
    assert 0 < measure_error(logits, model(TOKENS).logits.detach()) < 0.03
    save_gguf(path, model, "Q4_0")
    with pytest.raises(rushlight.Error, match="already quantised, as Q4_0"):
        define(path, tmp_path / "store", "q8_0")


def test_failure_leaves_no_file(tmp_path):
    save_folder(tmp_path, "llama")
    path = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    tensors["model.layers.1.mlp.up_proj.weight"][3, 3] = torch.nan
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(rushlight.Error, match=r"up_proj\.weight' cannot be quantised"):
        define(tmp_path, tmp_path / "store", "q8_0")
    assert not list((tmp_path / "store").iterdir())
    with pytest.raises(rushlight.Error, match="one of q8_0, q4_0, q4_k, not 'q3'"):
        define(tmp_path, tmp_path / "store", "q3")
