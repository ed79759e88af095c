"""Tiny random models of today's architectures under `torch.compile`, forward and backward."""

import architecture_sweep
import architectures
import pytest
import torch
import transformers
from torch.testing import assert_close

# A configuration takes those of these that it has.
TINY = {
    "vocab_size": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "intermediate_size": 48,
    "intermediate_size_mlp": 48,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
SLIDING = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
TEXT_MODELS = {
    "mixtral": {},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]},
    "llama4_text": {"attention_chunk_size": 4, "no_rope_layer_interval": 2},
    "deepseek_v3": LATENT | {"v_head_dim": 8, "num_key_value_heads": 4},
    "gemma3_text": SLIDING,
    "glm4_moe": {},
    "gpt_oss": SLIDING,
    "granitemoe": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "n_groups": 2, "state_size": 8, "chunk_size": 4},
    "olmo3": SLIDING,
    "qwen3_moe": {},
    "smollm3": {"no_rope_layer_interval": 2},
}


def make_config(name, **changes):
    defaults = transformers.AutoConfig.for_model(name).to_dict()
    tiny = {key: value for key, value in TINY.items() if key in defaults}
    return transformers.AutoConfig.for_model(name, **tiny | changes)


def make_text_model(name):
    config = make_config(name, **TEXT_MODELS[name])
    inputs = {"input_ids": torch.randint(3, 60, (2, 9))}
    return transformers.AutoModelForCausalLM.from_config(config), inputs


def make_vision_model(name):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    config = transformers.AutoConfig.for_model(
        name,
        text_config=make_config(f"{name}_text", rope_parameters=rope).to_dict(),
        vision_config={
            "depth": 1,
            "embed_dim": 16,
            "hidden_size": 32,
            "num_heads": 2,
            "patch_size": 2,
        },
        image_token_id=61,
        video_token_id=62,
        vision_start_token_id=63,
    )
    ids = torch.tensor([[5, 63, 61, 61, 61, 61, 7, 8]])
    inputs = {
        "input_ids": ids,
        "mm_token_type_ids": (ids == 61).int(),
        "pixel_values": torch.randn(16, 24),
        "image_grid_thw": torch.tensor([[1, 4, 4]]),
    }
    return transformers.AutoModelForImageTextToText.from_config(config), inputs


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
@pytest.mark.parametrize(
    "name",
    [
        name if name == "mixtral" else pytest.param(name, marks=pytest.mark.slow)
        for name in [*TEXT_MODELS, "qwen2_vl"]
    ],
)
def test_agrees_with_eager(name):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = (make_text_model if name in TEXT_MODELS else make_vision_model)(name)

    def run(function):
        output = function(**inputs, labels=inputs["input_ids"], use_cache=False)
        weights = list(model.parameters())
        return [output.logits, *torch.autograd.grad(output.loss, weights, materialize_grads=True)]

    for ours, theirs in zip(
        run(torch.compile(model, backend="rushlight")), run(model), strict=True
    ):
        assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item() + 1e-9)


def test_the_sweep_measures_differences():
    expected = [torch.tensor([4, torch.nan, -torch.inf])]
    assert architecture_sweep.measure_error(expected, expected) == 0
    for values, error in [([3, torch.nan, -torch.inf], 0.25), ([4, 0, -torch.inf], torch.inf)]:
        assert architecture_sweep.measure_error([torch.tensor(values)], expected) >= error


@pytest.mark.slow
@pytest.mark.parametrize("library", architectures.LIBRARIES)
def test_the_first_architectures_of_the_sweep(library):
    pytest.importorskip(library, reason="architecture_sweep.py says how to get it")
    results = {}
    architecture_sweep.sweep(library, 3, results, lambda: None, float("inf"))
    assert [each[0] for each in results.values() if each[0] != "left out"] == ["agrees"] * 3
