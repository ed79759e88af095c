"""The definition and the tokenizer of a GGUF file, against the model that it was made from."""

import os

import gguf
import pytest
import torch
from definitions import TOKENS, check_logits, define
from tiny_gguf import describe_tokenizer, save_gguf
from tiny_models import CHAT_TEMPLATE, VOCABULARY, make_model, make_tokenizer
from transformers.integrations.gguf import gguf_conversion_mapping as rules

import rushlight
from rushlight.llm._capture.gguf_tokenizer import read_tokenizer
from rushlight.llm._capture.gguf_weights import _avoid_indices

REACH = {"original_max_position_embeddings": 32, "rope_theta": 5e4}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG = {"rope_type": "longrope", "long_factor": [3.0] * 8, "short_factor": [1.5] * 8}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
MODELS = [
    ("llama", {"rope_parameters": LLAMA3 | REACH, "head_dim": 32, "tie_word_embeddings": True}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("mixtral", {}),
    ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 16.0} | REACH}),
    ("qwen3", {}),
    ("qwen2_moe", {}),
    ("qwen3_moe", {}),
    ("gemma2", {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}),
    ("gemma3_text", {"rope_parameters": GEMMA_ROPE}),
    ("phi3", {"rope_parameters": LONG | REACH, "original_max_position_embeddings": 32}),
    ("phi3", {"sliding_window": 24}),
    ("lfm2", {}),
    ("gpt2", {}),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(("model_type", "changes"), MODELS)
def test_logits_are_the_original_models(path, model_type, changes):
    model = make_model(model_type, **changes)
    save_gguf(path, model, "Q4_0")
    definition = define(path)
    assert definition.stored["token_embd.weight"].dtype == torch.uint8
    check_logits(definition, model)


@pytest.mark.parametrize("type", ["F32", "F16", "BF16"])
def test_split_file_without_a_tokenizer(path, type):
    model = make_model("llama")
    save_gguf(path, model, type, tokenizer=False, split_max_tensors=8)
    last = path.with_name("model-00003-of-00003.gguf")
    check_logits(define(last), model)
    assert read_tokenizer(last) is None


def test_compiled_program_scores_as_the_original_model(path):
    model = make_model("mixtral", rope_parameters=LLAMA3 | REACH, num_hidden_layers=1)
    save_gguf(path, model, "Q8_0", tokenizer=False)
    logits = rushlight.llm.load(path, activations="exact").score(TOKENS[0].tolist())
    # The cache holds halves.
    expected = model(TOKENS).logits[0].detach()
    torch.testing.assert_close(torch.tensor(logits), expected, rtol=0, atol=1e-2)


@pytest.mark.parametrize(
    "operation",
    [
        rules.TiledToGroupedRows(2, 3, 4, offset=5),
        rules.TiledToGroupedRows(4, 2),
        rules.TiledToGroupedRows(4, 1, 2),
        rules.TiledToGroupedInputs(3, 2, 4),
    ],
)
def test_permutations_become_views(operation):
    size = len(operation.permutation) + getattr(operation, "offset", 0)
    arguments = {"source_patterns": ["a"], "target_patterns": ["b"]}
    tensors = {"a": [torch.randn(size, size)]}
    views = _avoid_indices(operation)
    assert views is not operation
    assert views.convert(tensors, **arguments)["b"].equal(
        operation.convert(tensors, **arguments)["b"]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"properties": {"llama.logit_scale": 0.5}}, "'llama.logit_scale' is 0.5"),
        ({"properties": {"llama.attention.causal": False}}, "'llama.attention.causal' is False"),
        ({"properties": {"llama.attention.sliding_window": 8}}, "sliding_window' is 8"),
        ({"properties": {"llama.rope.scaling.type": "new"}}, "scaling 'new' is unknown"),
        ({"properties": {"llama.rope.dimension_count": 8}}, "cannot rotate just 8"),
        ({"properties": {"llama.block_count": None}}, "lacks the property 'llama.block_count'"),
        ({"properties": {"llama.block_count": 1}}, "no place for 'blk.1"),
        ({"properties": {"llama.feed_forward_length": 96}}, r"asks for \[96, 64\]"),
        ({"properties": {"general.architecture": "novel"}}, "the architecture 'novel'"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "lacks the weight .*1.mlp.up_proj"),
        ({"tensors": {"blk.0.attn_q_norm.weight": ("F32", torch.ones(16))}}, "attn_q_norm"),
        ({"tensors": {"rope_freqs.weight": ("F32", torch.ones(3))}}, "does not fit"),
        (
            {"tensors": {"output.weight": ("IQ2_XXS", torch.zeros(4, 66, dtype=torch.uint8))}},
            "'output.weight' has the type IQ2_XXS",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(path, changes, message):
    save_gguf(path, make_model("llama"), tokenizer=False, **changes)
    with pytest.raises(rushlight.Error, match=message):
        define(path)


def test_file_that_is_cut_off(path):
    save_gguf(path, make_model("llama"))
    for length in (path.stat().st_size - 40, 9000, 3000, 100, 10):
        os.truncate(path, length)
        with pytest.raises(rushlight.Error, match="cut off"):
            define(path)


def test_part_that_was_renamed(path):
    save_gguf(path, make_model("llama"), split_max_tensors=8)
    path.with_name("model-00001-of-00003.gguf").rename(path)
    with pytest.raises(rushlight.Error, match="one of 3 parts"):
        define(path)


def save_tokenizer(path, **fields):
    properties = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    save_gguf(path, make_model("llama", num_hidden_layers=1), properties=properties)
    return read_tokenizer(path)


def test_tokenizer_template_and_end_tokens(path):
    tokenizer = save_tokenizer(path, eot_token_id=9, eom_token_id=VOCABULARY)
    text = "<|im_start|>She said:  1234 thé 🙂\n\n<|im_end|>"
    assert tokenizer(text).input_ids == make_tokenizer()(text).input_ids
    assert tokenizer.decode(tokenizer(text).input_ids) == text
    assert tokenizer.chat_template == CHAT_TEMPLATE
    assert define(path).model.generation_config.eos_token_id == [2, 9, 0]


@pytest.mark.parametrize(
    ("name", "pieces"),
    [("gpt-2", ["Ġ1234"]), ("smollm", ["Ġ", *"1234"]), ("llama-bpe", ["Ġ", "123", "4"])],
)
def test_pre_tokenizers(path, name, pieces):
    tokenizer = save_tokenizer(path, pre=name)
    splitter = tokenizer.backend_tokenizer.pre_tokenizer
    assert [piece for piece, _ in splitter.pre_tokenize_str(" 1234")] == pieces
    assert tokenizer("").input_ids == ([1] if name == "llama-bpe" else [])


def test_control_token_outside_the_byte_alphabet_stays_whole(path):
    tokens = describe_tokenizer()["tokenizer.ggml.tokens"]
    tokenizer = save_tokenizer(path, tokens=["<▁用户▁>", *tokens[1:]])
    assert tokenizer("<▁用户▁>").input_ids == [0]
    assert len(tokenizer) == VOCABULARY


@pytest.mark.parametrize(("prefix", "expected"), [(None, [1, 7, 8]), (False, [1, 6, 8])])
def test_sentencepiece(path, prefix, expected):
    tokens = ["<unk>", "<bos>", "<eos>", "▁", "a", "b", "ab", "▁ab", "<0x21>"]
    kinds = ["UNKNOWN", "CONTROL", "CONTROL", *["NORMAL"] * 5, "BYTE"]
    fields = {"model": "llama", "tokens": tokens, "merges": None, "add_space_prefix": prefix}
    fields["token_type"] = [gguf.TokenType[kind].value for kind in kinds]
    tokenizer = save_tokenizer(path, scores=[-float(rank) for rank in range(9)], **fields)
    assert tokenizer("ab!").input_ids == expected
    assert tokenizer.decode(tokenizer(" ab!").input_ids[1:]) == " ab!"
    assert len(tokenizer) == len(tokens)


@pytest.mark.parametrize("fields", [{"pre": "novel"}, {"model": "novel"}, {"merges": ["no vel"]}])
def test_unknown_or_damaged_tokenizer(path, fields):
    with pytest.raises(rushlight.Error, match=r"'novel'|tokenizer is damaged"):
        save_tokenizer(path, **fields)
