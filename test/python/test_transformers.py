"""Models from transformers, compiled as they are given."""

import copy
import pickle

import pytest
import tokenizers
import torch
import transformers as tf
from torch.export import Dim
from torch.testing import assert_close

import rushlight

SMALL = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
WORDS = ["[PAD]", "a", "small", "model", "reads", "these", "few", "words"]


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0")
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")


def make_decoder(window=None, **changes):
    settings = SMALL | {"num_key_value_heads": 1, "sliding_window": window} | changes
    return tf.MistralForCausalLM(tf.MistralConfig(**settings, eos_token_id=None)).eval()


def make_ids(*sizes):
    return torch.randint(1, 40, sizes)


def assert_same_cache(ours, theirs):
    assert type(ours) is type(theirs) and ours.get_seq_length() == theirs.get_seq_length()
    for mine, other in zip(ours.layers, theirs.layers, strict=True):
        assert_close((mine.keys, mine.values), (other.keys, other.values))


def test_a_pipeline_takes_a_program(tokenizer, caplog, monkeypatch):
    model = tf.BertForSequenceClassification(tf.BertConfig(**SMALL)).eval()
    batch = tokenizer(["a small model", "few words"], padding=True, return_tensors="pt")
    sizes = {0: Dim("batch"), 1: Dim("length", max=512)}
    program = rushlight.compile(model, batch, dynamic_shapes=dict.fromkeys(batch, sizes))
    assert type(program(**batch)) is type(model(**batch))

    monkeypatch.setattr(tf.logging.get_logger(), "propagate", True)
    texts = ["a model reads these few words", "small", "a model"]
    expected = tf.pipeline("text-classification", model, tokenizer=tokenizer)(texts)
    for each, batch_size in [(program, 1), (pickle.loads(pickle.dumps(program)), 2)]:
        classify = tf.pipeline("text-classification", each, tokenizer=tokenizer)
        for ours, theirs in zip(classify(texts, batch_size=batch_size), expected, strict=True):
            assert ours == theirs | {"score": pytest.approx(theirs["score"], abs=1e-5)}
    assert "not supported" not in caplog.text


@pytest.mark.parametrize("window", [None, pytest.param(4, marks=pytest.mark.slow)])
def test_the_default_cache_goes_from_one_program_to_the_next(window, tmp_path):
    model, prompt = make_decoder(window), make_ids(2, 6)
    shapes = [{1: Dim.AUTO}]
    ours, theirs = rushlight.compile(model, prompt, dynamic_shapes=shapes)(prompt), model(prompt)
    assert type(ours) is type(theirs)
    assert_same_cache(ours.cache, theirs.cache)

    cache, layer = ours.cache, ours.cache.layers[0]
    decode = rushlight.compile(model, make_ids(2, 1), {"cache": cache})
    for token in make_ids(3, 2, 1):
        output = decode(token, cache=cache)
        assert_close(output.logits, model(token, cache=theirs.cache).logits)
        assert output.cache is cache and cache.layers[0] is layer
        assert_same_cache(cache, theirs.cache)
    more = make_ids(2, 3)
    assert_close(model(more, cache=cache).logits, model(more, cache=theirs.cache).logits)

    with pytest.raises(rushlight.Error, match=r"the cache has .* at 'layers\.0"):
        decode(token, cache=tf.DynamicCache(config=model.config))
    with pytest.raises(rushlight.Error, match="must be a DynamicCache, but is a NoneType"):
        decode(token, cache=None)
    with pytest.raises(rushlight.Error, match=r"model\.compile"):
        decode.generate(prompt)

    if not window:
        decode.save(tmp_path / "decode.rush")
        tensors = {
            f"layers.{number}.{name}": getattr(layer, name)
            for number, layer in enumerate(cache.layers)
            for name in ("keys", "values")
        }
        loaded = rushlight.load(tmp_path / "decode.rush")(token, cache=tensors)
        assert_close(loaded["logits"], model(token, cache=cache).logits)
        assert_close(loaded["cache"]["layers.0.keys"], cache.layers[0].keys)


def test_a_program_serves_one_side_of_a_sliding_window():
    step, token = Step(window=6), make_ids(1, 1)
    ours = step.model(make_ids(1, 3)).cache
    theirs, program = copy.deepcopy(ours), rushlight.compile(step, (token, ours))
    with pytest.raises(rushlight.Error):
        for _ in range(5):
            assert_close(program(token, ours), step(token, theirs))
            assert_same_cache(ours, theirs)
    assert ours.get_seq_length() > 3
    assert_same_cache(ours, theirs)


class Step(torch.nn.Module):
    """It takes the cache by position, and does not return it."""

    def __init__(self, window=None):
        super().__init__()
        self.model = make_decoder(window)

    def forward(self, ids, cache):
        return self.model(ids, cache=cache).logits


def test_an_empty_cache_is_filled_though_it_is_not_returned():
    step, ids = Step(), make_ids(1, 5)
    ours, theirs = tf.DynamicCache(), tf.DynamicCache()
    program = copy.deepcopy(rushlight.compile(step, (ids, ours)))
    assert ours.get_seq_length() == 0
    assert_close(program(ids, cache=ours), step(ids, theirs))
    assert_same_cache(ours, theirs)


def test_a_static_cache_is_written_in_place():
    step = Step()
    ours = tf.StaticCache(step.model.config, max_cache_len=12)
    step(make_ids(1, 4), ours)
    theirs, keys = copy.deepcopy(ours), ours.layers[0].keys
    program = rushlight.compile(step, (make_ids(1, 1), ours))
    for token in make_ids(3, 1, 1):
        assert_close(program(token, ours), step(token, theirs))
    assert ours.layers[0].keys is keys
    assert_same_cache(ours, theirs)


def test_generate_compiles_with_its_own_config(monkeypatch):
    model, prompt = make_decoder(), make_ids(1, 5)
    settings = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **settings)
    torch._dynamo.utils.counters.clear()
    config = rushlight.compile_config(freeze=True)
    ours = model.generate(prompt, **settings, cache_implementation="static", compile_config=config)
    assert_close(ours.logits, expected.logits)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    with pytest.raises(rushlight.Error, match="there is no option 'frozen'"):
        rushlight.compile_config(frozen=True)


@pytest.mark.slow
def test_a_pipeline_generates_with_a_compiled_model(tokenizer):
    model = make_decoder(vocab_size=len(WORDS))
    generate = tf.pipeline("text-generation", model, tokenizer=tokenizer)
    expected = generate("a small model", max_new_tokens=4, do_sample=False)
    torch._dynamo.utils.counters.clear()
    model.compile(backend="rushlight", fullgraph=True)
    assert generate("a small model", max_new_tokens=4, do_sample=False) == expected
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
