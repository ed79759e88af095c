"""A sequence has the same logits, bit for bit, alone, in a batch and from a reused prefix."""

import random

import numpy as np
import pytest
from tiny_models import VOCABULARY, save_folder

from rushlight import llm
from rushlight.llm._engine import CapturedRunner, Engine, Request, Sampling, sampling

slow = pytest.mark.slow


class Recorder:
    """Keeps the rows of logits that each request's tokens are chosen from."""

    def __init__(self, monkeypatch):
        self.rows, choose = {}, sampling.Chooser.choose

        def record(chooser, logits):
            self.rows.setdefault(chooser, []).append(logits.copy())
            return choose(chooser, logits)

        monkeypatch.setattr(sampling.Chooser, "choose", record)

    def run(self, engine, requests):
        """Gives the logits of each request, and the count of cached tokens in all."""
        generations = [engine.submit(request) for request in requests]
        for generation in generations:
            list(generation)
        logits = [np.array(self.rows.pop(each._job._chooser)) for each in generations]
        return logits, sum(each.usage.cached_tokens for each in generations)


@pytest.mark.parametrize(
    ("model_type", "quantize"),
    [
        ("llama", "q4_0"),
        pytest.param("lfm2", None, marks=slow),
        pytest.param("llama", None, marks=slow),
        pytest.param("gemma3_text", "q8_0", marks=slow),
        pytest.param("mixtral", None, marks=slow),
        pytest.param("mixtral", "q8_0", marks=slow),
        pytest.param("mamba2", None, marks=slow),
        pytest.param("t5", None, marks=slow),
    ],
)
def test_the_same_bits(model_type, quantize, tmp_path, monkeypatch):
    save_folder(tmp_path, model_type)
    model = llm.load(tmp_path, quantize=quantize, cache=False)
    description, recorder, rng = model.metadata.description, Recorder(monkeypatch), random.Random(0)
    runner = CapturedRunner(model.program, description)
    stem = rng.choices(range(VOCABULARY), k=400)
    requests = [
        Request(
            stem[:length] + rng.choices(range(VOCABULARY), k=own),
            max_tokens=rng.randrange(20, 40),
            sampling=Sampling(seed=length),
            source=stem[: 5 + own % 2 * 40] if description.source else None,
        )
        for length, own in [(1, 0), (7, 0), (33, 0), (70, 30), (130, 1), (300, 33), (400, 6)] * 2
    ]
    alone = [recorder.run(Engine(runner), [request])[0][0] for request in requests]

    def compare(engine, way):
        got, cached = recorder.run(engine, requests)
        for request, logits, expected in zip(requests, got, alone, strict=True):
            np.testing.assert_array_equal(logits, expected, f"{way}, {len(request.prompt)} tokens")
        return cached

    assert compare(Engine(runner, reuse_tokens=0), "in a batch") == 0
    engine = Engine(runner, max_batch=3)
    assert 0 < compare(engine, "from shared prefixes") < compare(engine, "from its own prefix")
