"""Models of every kind come from their definitions in transformers, and give its results."""

import captures
import pytest
import torch
from tiny_models import make_model, save_folder

import rushlight
from rushlight import llm


@pytest.mark.parametrize("model_type", ["qwen3", "gemma3_text", "mixtral", "mamba2", "lfm2"])
def test_greedy_tokens_equal_those_of_transformers(model_type, tmp_path):
    reference = save_folder(tmp_path, model_type)
    model = llm.load(tmp_path)
    # These are shorter than a chunk, than a page, and longer than the sliding window.
    for length in (1, 5, 70):
        prompt = torch.randint(3, 300, [1, length], generator=torch.Generator().manual_seed(length))
        expected = reference.generate(prompt, max_new_tokens=12, do_sample=False, eos_token_id=None)
        tokens = model.generate(prompt[0].tolist(), max_tokens=12, temperature=0, ignore_eos=True)
        assert [token.id for token in tokens] == expected[0, length:].tolist()


def test_a_model_that_computes_with_the_count_of_its_keys_decodes_one_row(tmp_path):
    """GPT-Neo cuts its mask out of a table by that count, so padding would move its window."""
    assert captures.check(captures.make_small_model("gpt_neo"), tmp_path).largest_batch == 1


def test_a_scan_that_ignores_the_state_before_it_is_never_used(tmp_path):
    assert captures.check(captures.make_small_model("mamba"), tmp_path).chunk_lengths == ()


def test_an_encoder_decoder_decodes_rows_of_different_lengths(tmp_path):
    assert captures.check(make_model("whisper"), tmp_path).largest_batch > 1


def test_a_model_with_another_kind_of_cache_is_refused_by_name(tmp_path):
    with pytest.raises(rushlight.Error, match=r"RwkvForCausalLM cannot be compiled: .*cache"):
        captures.check(captures.make_small_model("rwkv"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_type",
    [
        "bart",
        "bloom",
        "deepseek_v3",
        "falcon_h1",
        "gemma2",
        "gemma3n_text",
        "gpt_oss",
        "jamba",
        "llama4_text",
        "opt",
        "qwen3_next",
        "t5",
    ],
)
def test_other_architectures(model_type, tmp_path):
    captures.check(captures.make_small_model(model_type), tmp_path)
