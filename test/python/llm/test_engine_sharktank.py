"""Generation from exports with the functions of sharktank."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

import rushlight
from rushlight.llm._engine import Engine, Request, Sampling, SharktankRunner

PUBLISHED = Path(__file__).resolve().parents[4] / "shared/wild/published"
GREEDY = Sampling(temperature=0)
PAGE, WIDTH, VOCABULARY = 4, 8, 30
# Its embedding is NaN, and it is never the likeliest.
POISON = VOCABULARY - 1


def generate(engine, prompts, count):
    generations = [engine.submit(Request(prompt, count, (), GREEDY)) for prompt in prompts]
    return [[choice.id for choice in generation] for generation in generations]


class Toy(torch.nn.Module):
    """One head of attention, with an additive mask. Its cache is split between two devices."""

    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        for name, rows in [("embedding", VOCABULARY), ("places", 64), ("head", VOCABULARY)]:
            self.register_buffer(name, torch.randn(rows, WIDTH, generator=generator))
        self.embedding[POISON], self.head[POISON] = torch.nan, 0

    def attend(self, queries, keys, is_visible):
        scores = -queries @ keys.mT / WIDTH + torch.where(is_visible, 0, -torch.inf)
        return (queries + 4 * scores.softmax(-1) @ keys) @ self.head.T

    def read(self, tokens):
        positions = torch.arange(tokens.shape[1])
        hidden = self.embedding[tokens] + self.places[positions]
        return hidden, self.attend(hidden, hidden, positions <= positions[:, None])

    def prefill(self, tokens, lengths, pages, first, second):
        hidden, logits = self.read(tokens)
        for cache, part in zip((first, second), hidden.chunk(2, -1), strict=True):
            cache.index_copy_(0, pages.flatten(), part.reshape(-1, PAGE * WIDTH // 2))
        return logits

    def prefill_last(self, tokens, start, lengths, pages, first, second):
        logits = self.prefill(tokens + start[:, None], lengths, pages, first, second)
        return logits[torch.arange(len(lengths)), lengths - 1][:, None]

    def decode(self, tokens, lengths, start, pages, first, second):
        hidden, keys = self.embedding[tokens] + self.places[start][:, None], []
        for cache, part in zip((first, second), hidden.chunk(2, -1), strict=True):
            rows = cache.view(-1, PAGE, WIDTH // 2)
            rows[pages.gather(1, start[:, None] // PAGE), start[:, None] % PAGE] = part
            keys.append(rows[pages].flatten(1, 2))
        is_visible = torch.arange(pages.shape[1] * PAGE) < lengths[:, None, None]
        return self.attend(hidden, torch.cat(keys, -1), is_visible)

    def generate(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.read(torch.tensor([tokens]))[1][0, -1].argmax()))
        return tokens[len(prompt) :]


class Method(torch.nn.Module):
    def __init__(self, name, finish):
        super().__init__()
        self.toy, self.name, self.finish = Toy(), name, finish

    def forward(self, *inputs):
        return self.finish(getattr(self.toy, self.name)(*inputs))


def load_export(folder, functions, finish=lambda logits: logits):
    """`functions` has the name of each method of Toy, with its batch size."""
    bodies, width, count = [], Dim("width", min=3, max=9), Dim("count")
    for name, rows in functions:
        is_prefill = name.startswith("prefill")
        tokens = (rows, 5 * PAGE if is_prefill else 1)
        sizes = [tokens, *[(rows,)] * (1 if name == "prefill" else 2), (rows, 5)]
        inputs = [torch.zeros(each, dtype=torch.int64) for each in sizes]
        shapes = [{1: PAGE * width} if is_prefill else None, *[None] * (len(sizes) - 2), {1: width}]
        text = rushlight.export(
            Method(name, finish),
            (*inputs, *(torch.zeros(7, PAGE * WIDTH // 2) for _ in range(2))),
            dynamic_shapes=((*shapes, {0: count}, {0: count}),),
            weights="external",
            function=f"{name.split('_')[0]}_bs{rows}",
        )
        bodies.append(text[text.index("func.func") : text.rindex("}")])
    path = folder / "export.mlir"
    path.write_text("\n".join(bodies))
    weights = {f"toy.{key}": value.numpy() for key, value in Toy().state_dict().items()}
    return rushlight.load(path, weights)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    functions = [("prefill", 2), ("decode", 1), ("decode", 4)]
    return SharktankRunner(load_export(tmp_path_factory.mktemp("export"), functions))


def test_the_export_tells_its_sizes(runner):
    engine = Engine(runner)
    assert (runner.description.page_size, engine.context, engine.max_batch) == (PAGE, 36, 4)


def test_batches_of_any_size_agree_with_pytorch(runner):
    prompts = [list(range(first, first + length)) for first, length in enumerate([1, 4, 9, 2, 17])]
    expected = [Toy().generate(prompt, 36 - len(prompt)) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 5
    assert generate(Engine(runner), prompts, None) == expected
    logits = Toy().read(torch.tensor([prompts[2]]))[1][0]
    np.testing.assert_allclose(Engine(runner).score(prompts[2]), logits, atol=1e-4)


@pytest.mark.parametrize("length", [2, 14])
def test_a_nan_that_is_left_in_a_page_harms_no_later_sequence(runner, length):
    engine = Engine(runner)
    with pytest.raises(rushlight.Error, match="NaN"):
        generate(engine, [[POISON] * length], 1)
    assert generate(engine, [[1, 2]], 20) == [Toy().generate([1, 2], 20)]


def test_an_export_with_start_positions_final_logits_and_a_softmax(tmp_path):
    functions = [("prefill_last", 1), ("decode", 1)]
    engine = Engine(SharktankRunner(load_export(tmp_path, functions, lambda x: x.softmax(-1))))
    assert generate(engine, [[5, 6, 7]], 12) == [Toy().generate([5, 6, 7], 12)]
    (choice,) = engine.submit(Request([5, 6, 7], 1, (), Sampling(temperature=0, logprobs=0)))
    expected = Toy().read(torch.tensor([[5, 6, 7]]))[1][0, -1].log_softmax(0).max()
    assert choice.logprob == pytest.approx(float(expected), abs=1e-4)
    with pytest.raises(rushlight.Error, match="last token only"):
        engine.score([5, 6, 7])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["prefill_bs1"], "has no function decode_bsN"),
        (["prefill_bs1", "decode_bs1"], r"not those of sharktank: int64\[1, 4\]"),
    ],
)
def test_other_programs_are_refused(tmp_path, names, message):
    ids, path = "!torch.vtensor<[1,4],si64>", tmp_path / "other.mlir"
    body = f"(%x: {ids}) -> {ids} {{\n return %x : {ids}\n}}\n"
    path.write_text("".join(f"func.func @{name}{body}" for name in names))
    with pytest.raises(rushlight.Error, match=message):
        SharktankRunner(rushlight.load(path))


@pytest.mark.skipif(not PUBLISHED.exists(), reason="it needs ../shared/wild/published")
@pytest.mark.parametrize("name", ["toy_llama", "toy_llama_tp2"])
def test_decoding_agrees_with_one_prefill_of_all_tokens(name):
    path = PUBLISHED / f"{name}.mlir"
    program = rushlight.load(path, path.with_suffix(".irpa"))
    prompt = [0, 208, 214]
    tokens = prompt + generate(Engine(SharktankRunner(program)), [prompt], None)[0]
    assert len(tokens) == 96 and len(set(tokens)) > 10

    prefill = program.prefill_bs1
    caches = [np.zeros([4, spec.sizes[1]], np.float16) for spec in prefill.inputs[3:]]
    logits = prefill(np.array([tokens]), np.array([96]), np.array([[3, 1, 2]]), *caches)[0]
    # The two round differently in f16, so each token need only be as good as tied for the best.
    chosen = logits[np.arange(2, 95), tokens[3:]].astype(float)
    np.testing.assert_allclose(chosen, logits[2:95].max(-1), rtol=0.02)
