"""The sampler, against the logits processors of `transformers`."""

import numpy as np
import pytest
import torch
from transformers.generation import logits_process

from rushlight import Error
from rushlight.llm._engine import Request, Sampling
from rushlight.llm._engine.sampling import Chooser


def make_chooser(vocabulary, prompt=(0,), constraint=None, **settings):
    request = Request(prompt, sampling=Sampling(**{"seed": 0} | settings), constraint=constraint)
    return Chooser(request, list(prompt), vocabulary, context=10**9)


def draw(logits, count, **settings):
    chooser = make_chooser(len(logits), **settings)
    return [chooser.choose(logits.copy()).id for _ in range(count)]


def make_logits(vocabulary, spread=2.0):
    return np.random.default_rng(vocabulary).standard_normal(vocabulary, np.float32) * spread


def compute_probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    steps = logits_process.LogitsProcessorList(
        [logits_process.TemperatureLogitsWarper(temperature)]
    )
    steps += [logits_process.TopKLogitsWarper(top_k)] if top_k else []
    steps += [logits_process.TopPLogitsWarper(top_p), logits_process.MinPLogitsWarper(min_p)]
    return steps(None, torch.from_numpy(logits).double()[None])[0].softmax(0).numpy()


@pytest.mark.parametrize("vocabulary", [7, 1000, 5003])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.3},
        {"top_k": 1},
        {"top_k": 5},
        {"top_k": 300, "temperature": 50.0},
        {"top_k": 10**12},
        {"top_p": 0.0},
        {"top_p": 0.6},
        {"top_p": 0.02, "temperature": 9.0},
        {"min_p": 0.05},
        {"min_p": 1.0},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.7, "min_p": 0.01},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.3},
    ],
    ids=str,
)
def test_distribution(vocabulary, settings):
    logits, count = make_logits(vocabulary), 5000
    expected = compute_probabilities(logits, **settings) * count
    counts = np.bincount(draw(logits, count, **settings), minlength=vocabulary)
    assert not counts[expected == 0].any()
    assert counts[expected > 14].all()
    # The Kolmogorov-Smirnov test, by id and by rank. A true sampler fails once in 100,000.
    for order in (np.arange(vocabulary), np.argsort(logits)):
        assert np.abs(np.cumsum((counts - expected)[order])).max() < 2.5 * count**0.5


@pytest.mark.parametrize("vocabulary", [1, 31, 256, 257, 151_936])
def test_greedy_takes_the_first_of_ties(vocabulary):
    logits = make_logits(vocabulary).round().clip(max=2)
    assert draw(logits, 1, temperature=0) == [torch.from_numpy(logits).argmax()]
    logits[:] = -0.0
    logits[-1] = 0.0
    assert draw(logits, 1, temperature=0) == [0]
    logits[-1] = 1e-45
    assert draw(logits, 1, temperature=0) == [vocabulary - 1]


def test_top_k_keeps_ties():
    logits = np.zeros(3000, np.float32)
    logits[::3], logits[1] = 1, 1.5
    assert set(draw(logits, 20_000, top_k=20)) == {1, *range(0, 3000, 3)}


@pytest.mark.parametrize("temperature", [1e-300, 1e-30, 1e38])
def test_extreme_temperatures(temperature):
    logits = np.array([-np.inf, -3e38, 1, 2, -np.inf], np.float32)
    assert set(draw(logits, 500, temperature=temperature)) == (
        {1, 2, 3} if temperature > 1 else {3}
    )


def test_a_seed_fixes_the_draws():
    logits = make_logits(1000)
    assert draw(logits, 20, seed=-3) == draw(logits, 20, seed=-3) != draw(logits, 20, seed=3)
    assert draw(logits, 20, seed=None) != draw(logits, 20, seed=None)


def test_biases_penalties_and_suppressed_tokens():
    logits, prompt = make_logits(40, 1.0), [3, 3, 9, 20]
    first, second = np.argsort(-logits)[:2].tolist()
    settings = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.2}
    settings |= {"logit_bias": {3: 2.5, 5: -np.inf}, "temperature": 0}
    got = draw(logits, 200, prompt=prompt, suppressed=[first], suppressed_first=[3], **settings)

    steps = logits_process.LogitsProcessorList(
        [
            logits_process.SequenceBiasLogitsProcessor({(3,): 2.5, (5,): -np.inf}),
            logits_process.RepetitionPenaltyLogitsProcessor(1.3),
            logits_process.SuppressTokensLogitsProcessor([first]),
            logits_process.SuppressTokensAtBeginLogitsProcessor([3], len(prompt)),
        ]
    )
    for step, token in enumerate(got):
        scores = steps(torch.tensor([prompt + got[:step]]), torch.from_numpy(logits)[None])[0]
        counts = torch.tensor(got[:step], dtype=torch.int64).bincount(minlength=40)
        assert token == (scores - 0.2 * counts - 0.4 * (counts > 0)).argmax()
    assert got[0] == second and 3 in got and len(set(got)) > 20


@pytest.mark.parametrize("vocabulary", [5, 64, 1003])
def test_a_mask_allows_exactly_its_tokens(vocabulary):
    allowed = np.random.default_rng(0).random(-(-vocabulary // 32) * 32) < 0.4

    class Fixed:
        def fill_mask(self, mask):
            mask[:] = np.packbits(allowed, bitorder="little").view(np.int32)

        def accept(self, token):
            return False

    got = draw(np.zeros(vocabulary, np.float32), 8000, constraint=Fixed())
    assert set(got) == set(np.flatnonzero(allowed[:vocabulary]))


@pytest.mark.parametrize("count", [0, 1, 20, 700, 40_000, 10**6])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_logprobs_are_the_models_own(count, dtype):
    logits = make_logits(50_257).astype(dtype).astype(np.float32)
    logits[::7] = -np.inf
    expected = torch.from_numpy(logits).double().log_softmax(0).numpy()
    order = np.argsort(-logits, kind="stable")[: min(count, np.isfinite(logits).sum())]
    changes = {"temperature": 0.5, "logit_bias": {8: 100}, "repetition_penalty": 1.5}
    chooser = make_chooser(
        len(logits), prompt=[8, order[0] if count else 1], logprobs=count, **changes
    )
    choice = chooser.choose(logits)
    assert choice.id == 8 and choice.logprob == pytest.approx(expected[8], abs=1e-5)
    assert [token for token, _ in choice.top_logprobs] == order.tolist()
    np.testing.assert_allclose(
        [each for _, each in choice.top_logprobs], expected[order], atol=1e-5
    )


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.nan, "NaN"), (np.inf, "infinity")]
)
@pytest.mark.parametrize("token", [0, 300, 1002])
def test_a_logit_that_is_no_number_is_an_error(temperature, value, word, token):
    logits = make_logits(1003)
    logits[token] = value
    with pytest.raises(Error, match=f"the model gave {word} as the logit of token {token}$"):
        draw(logits, 1, temperature=temperature)
