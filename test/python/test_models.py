"""Published models with their real weights, against eager PyTorch."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch.export import Dim
from torch.testing import assert_close
from window_cache import generate

import rushlight

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TEXT = "The lamp was a rush dipped in tallow, and it burned for about half an hour."
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0")  # Or PyTorch might be compared with itself.
    torch.compiler.reset()
    torch.manual_seed(0)


def load(kind, name):
    return getattr(transformers, f"AutoModel{kind}").from_pretrained(name, dtype=torch.float32)


def tokenize(name, texts=(TEXT,)):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(list(texts), return_tensors="pt", padding=len(texts) > 1))


def assert_agrees(result, expected):
    """To one part in 50,000 of each tensor's largest element."""
    assert type(result) is type(expected) and result.keys() == expected.keys()
    for key, tensor in expected.items():
        assert_close(result[key], tensor, rtol=0, atol=2e-5 * tensor.abs().max().item())


def make_text_inputs(name):
    return tokenize(name) | {"use_cache": False}


def make_translation_inputs(name):
    return make_text_inputs(name) | {"decoder_input_ids": torch.tensor([[0, 644, 4598, 229]])}


def make_image_inputs(_):
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def make_speech_inputs(_):
    ids = torch.tensor([[50258, 50259, 50359, 50363, 440]])
    return {
        "input_features": torch.randn(1, 80, 3000) / 2,
        "decoder_input_ids": ids,
        "use_cache": False,
    }


MODELS = {
    "distilbert/distilgpt2": ("ForCausalLM", make_text_inputs),
    "google-t5/t5-small": ("ForSeq2SeqLM", make_translation_inputs),
    "google-bert/bert-base-uncased": ("", tokenize),
    "microsoft/resnet-50": ("ForImageClassification", make_image_inputs),
    "google/vit-base-patch16-224": ("ForImageClassification", make_image_inputs),
    "openai/whisper-tiny": ("ForSpeechSeq2Seq", make_speech_inputs),
}
QUICK = [("distilbert/distilgpt2", "backend"), ("google-t5/t5-small", "export")]


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=() if (name, way) in QUICK else slow)
        for name in MODELS
        for way in ["export", "backend"]
    ],
)
@torch.no_grad()
def test_inference(name, way):
    kind, make_inputs = MODELS[name]
    model, inputs = load(kind, name), make_inputs(name)
    if way == "export":
        fast = rushlight.compile(model, kwargs=inputs)
    else:
        fast = torch.compile(model, backend="rushlight")
    assert_agrees(fast(**inputs), model(**inputs))


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=slow),
    ],
)
@torch.no_grad()
def test_bert_takes_many_sizes_after_one_compilation(name):
    model, example = load("", name), tokenize(name, [TEXT, "Short."])
    sizes = {0: Dim("batch"), 1: Dim("length", max=512)}
    program = rushlight.compile(model, kwargs=example, dynamic_shapes=dict.fromkeys(example, sizes))
    for texts in [[TEXT], ["Yes"], ["One.", TEXT * 3, "Two words"], [TEXT] * 5, [TEXT * 20]]:
        inputs = tokenize(name, texts)
        assert_agrees(program(**inputs), model(**inputs))


def check_generation(model, prompt):
    expected = model.generate(prompt[None], max_new_tokens=64, do_sample=False, eos_token_id=None)
    assert torch.cat([prompt, *generate(model, prompt, 64)]).tolist() == expected[0].tolist()


@slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_generation(name):
    check_generation(load("ForCausalLM", name), tokenize(name)["input_ids"][0])


def test_generation_with_a_random_llama():
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 500}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.3)
    check_generation(transformers.LlamaForCausalLM(config).eval(), torch.tensor([5, 99, 3]))


def make_bert():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 99}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(**sizes, **no_dropout, num_attention_heads=4)
    mask = torch.arange(12) < torch.randint(4, 13, (8, 1))
    inputs = {"input_ids": torch.randint(99, (8, 12)), "attention_mask": mask.long()}
    return transformers.BertForSequenceClassification(config), inputs


def make_resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    config = transformers.ResNetConfig(**sizes, layer_type="basic")
    inputs = {"pixel_values": torch.randn(8, 3, 32, 32)}
    return transformers.ResNetForImageClassification(config), inputs


@pytest.mark.parametrize("make", [make_bert, make_resnet])
def test_training_follows_eager(make):
    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
        for _ in range(20):
            loss = forward(**inputs, labels=torch.arange(8) % 2).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    eager, inputs = make()
    ours = copy.deepcopy(eager.train())
    expected = train(eager, eager)
    assert expected[-1] < 0.9 * expected[0]
    assert_close(
        train(ours, torch.compile(ours, backend="rushlight")), expected, rtol=1e-3, atol=1e-5
    )
    assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)


@slow
@pytest.mark.parametrize(
    ("example", "words"),
    [
        ("classify_text", ["POSITIVE", "NEGATIVE"]),
        ("classify_image", ["clock"]),
        ("fine_tune", ["food: Why did", "travel: Is there"]),
        ("generate", ["The best way to learn a language is to"]),
    ],
)
def test_examples_run_as_written(example, words):
    printed = subprocess.check_output([sys.executable, EXAMPLES / f"{example}.py"], text=True)
    assert all(word in printed for word in words), printed
