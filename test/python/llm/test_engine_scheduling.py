"""Batches, pages and prefixes, on a model that notices any wrong page."""

import dataclasses
import gc
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hashing_model import BOMB, PAGE_SIZE, POISON, TABLE, HashingModel

from rushlight import Error
from rushlight.llm._description import Pool
from rushlight.llm._engine import Engine, Request, Sampling, chunking, scheduler

GREEDY = Sampling(temperature=0)
PAGE_BYTES = 8 * PAGE_SIZE
MODELS = {
    "dense": {},
    "gaps": {"chunk_lengths": (2, 6, 10, 11)},
    "one_length": {"chunk_lengths": (6,)},
    "short_lengths": {"chunk_lengths": (2, 3)},
    "no_prefill": {"chunk_lengths": ()},
    "no_batches": {"largest_batch": 1},
    "hybrid": {"kinds": ("slots", "pages")},
    "hybrid_one_length": {"kinds": ("pages", "slots"), "chunk_lengths": (6,)},
    "hybrid_no_whole_pages": {"kinds": ("slots", "pages"), "chunk_lengths": (2, 3, 5, 6, 7, 9, 10)},
    "recurrent": {"kinds": ("slots",)},
    "encoder_decoder": {"kinds": ("source_pages", "pages")},
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(chunking, "_FIXED_BLOCK", 8)
    monkeypatch.setattr(scheduler, "_PROMPT_TOKENS_PER_TURN", 6)


def ids(choices):
    return [choice.id for choice in choices]


def run_alone(request, **model):
    return ids(Engine(HashingModel(**model)).submit(request))


def count_up(length, first=0):
    return [(first + index) % POISON for index in range(length)]


def draw_request(rng, stems, has_source):
    prompt = rng.choice(stems)[: rng.randrange(40)]
    prompt += rng.choices(range(3), k=rng.randrange(1, 10))
    source = rng.choice([[1], [1, 0], count_up(10), count_up(9)]) if has_source else None
    sampling = Sampling(seed=rng.randrange(99), top_p=0.9, repetition_penalty=1.2)
    return Request(prompt, rng.randrange(1, 30), [7], sampling, source=source)


@pytest.mark.parametrize("pages", [24, 1000])
@pytest.mark.parametrize("name", MODELS)
def test_any_schedule_gives_the_tokens_of_a_request_alone(name, pages):
    rng, model = random.Random(f"{name} {pages}"), HashingModel(**MODELS[name])
    engine = Engine(model, max_batch=5, cache_bytes=pages * PAGE_BYTES + 200, reuse_tokens=64)
    stems = [rng.choices(range(POISON), k=40) for _ in range(3)]
    live, finished, cached = [], 0, 0
    while finished < 60:
        if len(live) < 8 and rng.random() < 0.4:
            request = draw_request(rng, stems, bool(model.description.source))
            live.append((request, engine.submit(request), []))
        if live and rng.random() < 0.02:
            rng.choice(live)[1].cancel()
        assert engine.step() or all(each.finish_reason for _, each, _ in live)
        for entry in list(live):
            request, generation, got = entry
            got += ids(generation.take())
            if generation.finish_reason:
                assert generation.error is None
                expected = ids(
                    Engine(HashingModel(**MODELS[name]), context=engine.context).submit(request)
                )
                is_cancelled = generation.finish_reason == "cancelled"
                assert got == (expected[: len(got)] if is_cancelled else expected)
                live.remove(entry)
                finished, cached = finished + 1, cached + generation.usage.cached_tokens
    for _, generation, _ in live:
        generation.cancel()
    assert engine.held_pages == 0
    assert not engine.step()
    assert (cached > 0) == (name != "no_prefill")
    assert (("decode", 3) in model.calls) == (name != "no_batches")


@pytest.mark.parametrize("name", ["dense", "hybrid"])
def test_requests_that_outgrow_the_pool_take_turns(name):
    model = HashingModel(**MODELS[name])
    engine = Engine(model, max_batch=4, cache_bytes=11 * PAGE_BYTES)
    requests = [Request(count_up(5, first), None, (), Sampling(seed=1)) for first in range(4)]
    generations = [engine.submit(request) for request in requests]
    # The youngest is read first, though the others hold the pages that it needs.
    for request, generation in reversed(list(zip(requests, generations, strict=True))):
        got = ids(generation)
        assert len(got) == engine.context - 5 and generation.finish_reason == "length"
        assert got == run_alone(request, **MODELS[name])[: len(got)]
    assert 40 <= engine.context <= 44
    assert sum(name == "prefill" for name, _ in model.calls) > 4


@pytest.mark.parametrize("length", range(1, 40))
def test_no_piece_is_shorter_than_a_page(length):
    model = HashingModel()
    engine = Engine(model)
    for cached in [0, max(length - PAGE_SIZE, 0) // PAGE_SIZE * PAGE_SIZE]:
        model.calls.clear()
        generation = engine.submit(Request(count_up(length), 1))
        assert len(ids(generation)) == 1
        assert generation.usage.cached_tokens == cached
        assert sum(count for _, count in model.calls) == length - cached
        assert min(count for _, count in model.calls) >= min(length, PAGE_SIZE)


def test_what_is_left_over_of_a_prompt_is_as_short_as_can_be():
    model = HashingModel(chunk_lengths=(6, 10))
    list(Engine(model).submit(Request(count_up(19), 1)))
    assert model.calls == [("prefill", 6)] * 3 + [("decode", 1)]


def count_cached(engine, prompt, source=None):
    generation = engine.submit(Request(prompt, 1, source=source))
    list(generation)
    return generation.usage.cached_tokens


def test_the_least_recently_used_prefix_goes_first():
    engine = Engine(HashingModel(), reuse_tokens=40)
    first, second, third = (count_up(16, start) for start in range(3))
    assert [count_cached(engine, each) for each in (first, second, first, third)] == [0, 0, 12, 0]
    assert count_cached(engine, first) == 12
    assert count_cached(engine, second) < 12


def test_the_longest_prompt_is_kept_whatever_the_bound():
    engine = Engine(HashingModel(), reuse_tokens=8)
    assert [count_cached(engine, count_up(length)) for length in (60, 80)] == [0, 60]
    engine = Engine(HashingModel(), reuse_tokens=0)
    assert [count_cached(engine, count_up(length)) for length in (60, 80)] == [0, 0]


def test_requests_that_arrive_together_share_their_prompt():
    model = HashingModel()
    engine = Engine(model)
    generations = [engine.submit(Request(count_up(40), 1, (), GREEDY)) for _ in range(4)]
    assert len({tuple(ids(each)) for each in generations}) == 1
    assert sum(count for _, count in model.calls) <= 40 + 3 * 2 * PAGE_SIZE


def test_a_prefix_belongs_to_its_source():
    model = HashingModel(**MODELS["encoder_decoder"])
    engine = Engine(model)
    assert [count_cached(engine, count_up(16), each) for each in ([1], [2], [1])] == [0, 0, 12]
    assert model.calls.count(("encode", 1)) == 2


def test_others_keep_streaming_during_a_long_prompt():
    model = HashingModel()
    engine = Engine(model)
    streaming = engine.submit(Request([1, 2]))
    next(streaming)
    model.calls.clear()
    long, short = engine.submit(Request(count_up(60), 1)), engine.submit(Request([3, 4], 1))
    next(short)
    assert not long.usage.generated_tokens
    next(long)
    assert max(count for _, count in model.calls) <= 7
    assert len(streaming.take()) >= 8


def test_interleaved_iterators_share_batches():
    model = HashingModel()
    engine = Engine(model)
    requests = [Request([first, 2], 20, (), GREEDY) for first in range(2)]
    pairs = list(zip(*map(engine.submit, requests), strict=True))
    assert [ids(each) for each in zip(*pairs, strict=True)] == list(map(run_alone, requests))
    assert model.calls.count(("decode", 2)) == 19


def test_an_iterator_that_nobody_reads_stops_and_one_that_is_dropped_frees_its_pages():
    engine = Engine(HashingModel())
    paused = engine.submit(Request([1, 2]))
    assert len(ids(engine.submit(Request([3, 4])))) == 94
    assert paused.usage.generated_tokens == scheduler._MOST_UNREAD
    assert engine.held_pages > 0
    del paused
    assert engine.held_pages == 0


def test_threads():
    engine = Engine(HashingModel(), max_batch=3, cache_bytes=30 * PAGE_BYTES)
    requests = [Request(count_up(9 + seed), 30, (), Sampling(seed=seed)) for seed in range(40)]
    with ThreadPoolExecutor(6) as threads:
        got = list(threads.map(lambda request: ids(engine.submit(request)), requests))
    assert got == list(map(run_alone, requests))
    assert engine.held_pages == 0


@dataclasses.dataclass
class Script:
    """A constraint that allows these tokens in turn, and raises what is no token."""

    steps: list

    def fill_mask(self, mask):
        if isinstance(self.steps[0], Exception):
            raise self.steps[0]
        mask[:] = 0
        for token in self.steps[0]:
            mask.view(np.uint32)[token // 32] |= np.uint32(1 << token % 32)

    def accept(self, token):
        assert token in self.steps.pop(0)
        return not self.steps


def test_a_constraint_chooses_and_ends():
    choices = list(Engine(HashingModel()).submit(Request([1], constraint=Script([[31], [40]]))))
    assert [(each.id, each.finish_reason) for each in choices] == [(31, None), (40, "stop")]


@pytest.mark.parametrize("name", ["dense", "hybrid"])
@pytest.mark.parametrize(
    ("prompt", "steps", "message"),
    [
        ([1, POISON, 2], None, "the model gave NaN as the logit of token 0"),
        ([1, BOMB], None, "the bomb went off"),
        ([*count_up(12), BOMB], None, "the bomb went off"),
        ([1, 2], [[3], [4], ValueError("no such rule")], "no such rule"),
        ([1, 2], [[3], []], "no token may come next"),
    ],
)
def test_a_fault_ends_one_request(name, prompt, steps, message):
    model = MODELS[name] | {"chunk_lengths": (2, 3, 4, 6)}
    if len(prompt) > 4:
        model["chunk_lengths"] = (6,)
    engine = Engine(HashingModel(**model))
    requests = [Request([first, 2], 30, (), Sampling(seed=first)) for first in range(2)]
    before = engine.submit(requests[0])
    faulty = engine.submit(Request(prompt, constraint=steps and Script(list(steps))))
    after = engine.submit(requests[1])
    with pytest.raises(Exception, match=message):
        list(faulty)
    assert faulty.finish_reason == "error"
    assert [ids(before), ids(after)] == [run_alone(each, **model) for each in requests]
    assert engine.held_pages == 0


def test_ctrl_c_in_a_call_loses_nothing():
    class Interrupted(HashingModel):
        def decode(self, *args):
            logits = super().decode(*args)
            if len(self.calls) == 5:
                raise KeyboardInterrupt
            return logits

    request = Request(count_up(9), 20, (), Sampling(seed=0))
    generation = Engine(Interrupted(**MODELS["hybrid"])).submit(request)
    got = []
    with pytest.raises(KeyboardInterrupt):
        got.extend(choice.id for choice in generation)
    assert got + ids(generation) == run_alone(request, **MODELS["hybrid"])


@pytest.mark.parametrize("name", MODELS)
def test_score_gives_the_logits_that_generation_starts_from(name):
    engine = Engine(HashingModel(**MODELS[name]))
    prompt, source = count_up(29), [5] if name == "encoder_decoder" else None
    request = Request(prompt, 1, (), Sampling(logprobs=5), source=source)
    (choice,) = engine.submit(request)
    logits = engine.score(prompt, source)
    assert [token for token, _ in choice.top_logprobs] == list(np.argsort(-logits[-1])[:5])
    assert len(logits) == 29 and np.isin(logits[:, 0], TABLE[:, 0]).all()
    assert len(np.unique(logits[:, 0])) > 25


@pytest.mark.parametrize(
    ("length", "max_tokens", "count"),
    [(3, 0, 0), (3, 4, 4), (90, 50, 6), (95, None, 1), (96, 1, 0)],
)
def test_lengths(length, max_tokens, count):
    generation = Engine(HashingModel()).submit(Request(count_up(length), max_tokens))
    assert [each.finish_reason for each in generation] == ([None] * count + ["length"])[1:]
    assert generation.finish_reason == "length"
    assert generation.usage.generated_tokens == count


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompt": []}, "the prompt is empty"),
        ({"prompt": [1, 50]}, "holds the id 50, but the model's ids are 0 to 49"),
        ({"prompt": [-1, 3]}, "holds the id -1"),
        ({"prompt": [1.0]}, "must hold token ids"),
        ({"prompt": b"ab"}, "must hold token ids"),
        ({"prompt": [1] * 97}, "has 97 tokens, but the context holds 96"),
        ({"max_tokens": -1}, "max_tokens must be at least 0"),
        ({"max_tokens": 2.5}, "max_tokens must be an integer"),
        ({"source": [1]}, "takes no source"),
        ({"sampling": Sampling(temperature=-1)}, "temperature must be at least 0"),
        ({"sampling": Sampling(temperature=float("nan"))}, "temperature must be finite"),
        ({"sampling": Sampling(temperature=10**400)}, "temperature must be finite"),
        ({"sampling": Sampling(top_p=1.5)}, "top_p must be from 0 to 1"),
        ({"sampling": Sampling(min_p="0")}, "min_p must be a number"),
        ({"sampling": Sampling(top_k=-1)}, "top_k must be at least 0"),
        ({"sampling": Sampling(repetition_penalty=0)}, "repetition_penalty must be above 0"),
        ({"sampling": Sampling(logit_bias={50: 1})}, "logit_bias holds the id 50"),
        ({"sampling": Sampling(logit_bias={1: float("inf")})}, "bias must be finite"),
        ({"sampling": Sampling(suppressed=[99])}, "suppressed holds the id 99"),
        ({"sampling": Sampling(seed=0.5)}, "seed must be an integer"),
    ],
)
def test_bad_requests_are_refused_at_once(fields, message):
    with pytest.raises(Error, match=message) as caught:
        Engine(HashingModel()).submit(Request(**{"prompt": [1]} | fields))
    assert caught.value.kind == "usage"


def test_bad_limits_are_refused():
    with pytest.raises(Error, match="context is at most 96 tokens, not 97"):
        Engine(HashingModel(), context=97)
    with pytest.raises(Error, match="the cache needs 2 more bytes"):
        Engine(HashingModel(), cache_bytes=PAGE_BYTES - 2)


def test_the_cache_bounds_a_source_of_tokens():
    engine = Engine(HashingModel(**MODELS["encoder_decoder"]), cache_bytes=4 * PAGE_BYTES)
    assert len(list(engine.submit(Request([1], 3, source=count_up(8))))) == 3
    with pytest.raises(Error, match="the source has 9 tokens, but the context holds 8"):
        engine.submit(Request([1], source=count_up(9)))


class LargePages(HashingModel):
    """Only fills pages of 1 MiB."""

    def __init__(self):
        super().__init__(context=4096)
        pools = (Pool("pages", "uint8", (1 << 20,)),)
        self.description = dataclasses.replace(self.description, pools=pools)

    def run(self, tokens, place, pools, manner):
        end = place.start + len(tokens)
        pools[0][place.pages[place.start // PAGE_SIZE : -(-end // PAGE_SIZE)], ::4096] = 1
        self.pool = pools[0]
        return TABLE[tokens]

    def measure_mib(self):
        """What is resident of the pool, whatever else the process holds."""
        lines = iter(Path("/proc/self/smaps").read_text().splitlines())
        next(line for line in lines if line.startswith(f"{self.pool.ctypes.data:x}-"))
        return int(next(line for line in lines if line.startswith("Rss:")).split()[1]) >> 10


def test_memory_follows_the_tokens_held():
    model = LargePages()
    engine = Engine(model, cache_bytes=1 << 30, reuse_tokens=8 * PAGE_SIZE)
    burst = [engine.submit(Request([first] * 4, 21)) for first in range(10)]
    while burst[0].usage.generated_tokens < 20:
        engine.step()
    assert 50 <= model.measure_mib() <= 64
    for generation in burst:
        list(generation)
    assert model.measure_mib() <= 10

    def serve(count, rng):
        for _ in range(count):
            generation = engine.submit(Request(rng.choices(range(POISON), k=13), 5))
            list(generation) if rng.random() < 0.7 else next(generation)
        gc.collect()
        return len(gc.get_objects())

    objects = serve(50, random.Random(0))
    assert serve(500, random.Random(1)) < objects + 100
    assert model.measure_mib() <= 24
