"""Attention over pages agrees with PyTorch, and a row's bits depend on nothing beside it."""

import functools
import re
from types import SimpleNamespace

import pytest
import torch
from kernel_listing import run_opt
from torch.export import Dim

import rushlight
from rushlight.llm._capture import paging

HEADS, KEY_HEADS, WIDTH, WINDOW, PAGE_COUNT = 6, 2, 24, 150, 120
SINKS, SLOPES = torch.linspace(-2, 3, HEADS), torch.linspace(0, 0.1, HEADS)


def attend(queries, start, pages, pool, window=None, decorates=False):
    """As `transformers` spells it. It may be decorated with a soft cap, a bias and a sink."""
    length, first = start + queries.shape[2], start - window + 1 if window else None
    keys, values = (
        paging.read(pool, head, KEY_HEADS, pages, length, first)[:, :, None]
        .expand(-1, -1, HEADS // KEY_HEADS, -1, -1)
        .flatten(1, 2)
        for head in (0, KEY_HEADS)
    )
    places = (start[:, None] + torch.arange(queries.shape[2]))[:, None, :, None]
    distances = places - torch.arange(keys.shape[2])
    is_visible = (distances >= 0) & (distances < window) if window else distances >= 0
    mask = torch.where(is_visible, 0.0, torch.finfo().min)
    scores = queries @ keys.mT * 0.3
    if not decorates:
        return (scores + mask).softmax(-1) @ values
    scores = (scores / 5).tanh() * 5 - distances * SLOPES[:, None, None] + mask
    logits = torch.cat([scores, SINKS.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    return (logits - logits.max(-1, keepdim=True).values).softmax(-1)[..., :-1] @ values


class Layers(torch.nn.Module):
    def forward(self, queries, start, pages, pool):
        return [
            attend(queries, start, pages, pool),
            attend(queries, start, pages, pool, window=WINDOW),
            attend(-queries, start, pages, pool, decorates=True),
        ]


def make_inputs(starts, count, extra_pages=0):
    """All that the sequences do not hold is NaN."""
    generator = torch.Generator().manual_seed(0)
    pool = torch.full([PAGE_COUNT, *paging.get_row_sizes(2 * KEY_HEADS, WIDTH)], torch.nan).half()
    counts = [-(-(start + count) // paging.PAGE_SIZE) for start in starts]
    free = (torch.randperm(PAGE_COUNT - 1, generator=generator) + 1).split(
        [*counts, PAGE_COUNT - 1 - sum(counts)]
    )
    pages = torch.zeros(len(starts), max(counts) + extra_pages, dtype=torch.int64)
    for row, start, own in zip(pages, starts, free, strict=False):
        row[: len(own)] = own
        states = torch.randn(1, 2 * KEY_HEADS, start + count, WIDTH, generator=generator)
        paging.write(pool, 0, row[None], torch.tensor([0]), states)
    queries = torch.randn(len(starts), HEADS, count, WIDTH, generator=generator)
    return queries, torch.tensor(starts), pages, pool


@functools.cache
def export(function):
    batch, pages = Dim("B", max=64), Dim("N", max=1024)
    if function == "decode":
        inputs, sizes = make_inputs([70, 80], 1), [{0: batch}, {0: batch}, {0: batch, 1: pages}]
    else:
        inputs, sizes = make_inputs([70], 20), [{2: Dim("T", max=512)}, None, {1: pages}]
    return rushlight.export(Layers(), inputs, dynamic_shapes=[*sizes, None], output_type="raw")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @functools.cache
    def load(function, threads, cpu):
        path = tmp_path_factory.mktemp("paged") / "program.mlir"
        path.write_text(export(function))
        return rushlight.load(path, threads=threads, cpu=cpu)

    return lambda function, threads=3, cpu="host": load(function, threads, cpu)


def compare(program, inputs):
    results = program(*inputs)
    torch.testing.assert_close(
        list(results), Layers()(*inputs), rtol=1e-4, atol=1e-5, equal_nan=True
    )
    return torch.stack(list(results))


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual.view(torch.int32), expected.view(torch.int32))


@pytest.mark.parametrize(("function", "launches"), [("decode", 6), ("prefill", 3)])
def test_neither_keys_nor_masks_nor_scores_are_stored(function, launches):
    text = run_opt(SimpleNamespace(text=export(function)), "--rushlight-pipeline=to=kernels")
    assert len(re.findall(r"core\.launch @rushlight\.attention", text)) == launches
    results = [line.rpartition(" -> ")[2] for line in re.findall(r"core\.launch .*", text)]
    assert not [sizes for sizes in results if f"{paging.PAGE_SIZE}*" in sizes]


@pytest.mark.parametrize("cpu", ["host", "x86-64-v2"])
def test_a_decoded_row_depends_on_neither_batch_nor_padding_nor_threads(load, cpu):
    starts = [1500, 0, 15, 16, 127, 128, 700, 290]
    queries, start, pages, pool = inputs = make_inputs(starts, 1, extra_pages=9)
    together = compare(load("decode", threads=3, cpu=cpu), inputs)
    assert together.isfinite().all()
    for row, held in enumerate(starts):
        own, count = slice(row, row + 1), held // paging.PAGE_SIZE + 1
        alone = load("decode", threads=1, cpu=cpu)(
            queries[own], start[own], pages[own, :count], pool
        )
        assert_same_bits(torch.stack(list(alone)), together[:, own])


def test_a_query_depends_on_neither_its_chunk_nor_padding(load):
    program = load("prefill")
    queries, start, pages, pool = inputs = make_inputs([250], 333, extra_pages=20)
    whole = compare(program, inputs)
    assert whole.isfinite().all()
    for first, end in (0, 16), (16, 49), (49, 300), (300, 333):
        count = -(-(250 + end) // paging.PAGE_SIZE)
        chunk = program(queries[:, :, first:end], start + first, pages[:, :count], pool)
        assert_same_bits(torch.stack(list(chunk)), whole[:, :, :, first:end])


@pytest.mark.parametrize(("start", "count"), [(0, 2), (400, 7), (0, 9), (0, 140)])
def test_short_chunks(load, start, count):
    assert compare(load("prefill"), make_inputs([start], count)).isfinite().all()


@pytest.mark.parametrize(("function", "count"), [("decode", 1), ("prefill", 200)])
def test_what_a_sequence_holds_shows_through_the_mask(load, function, count):
    """So do its queries, where all keys are blank."""
    queries, start, pages, pool = make_inputs([600 - count], count, extra_pages=5)
    program = load(function)
    queries[0, 4, 0, 3] = torch.inf
    for position, head in (599, 0), (300, KEY_HEADS), (3, KEY_HEADS):
        spoilt = pool.clone()
        spoilt[pages[0, position // paging.PAGE_SIZE], head, position % paging.PAGE_SIZE, 1] = (
            torch.nan
        )
        assert compare(program, (queries, start, pages, spoilt)).isnan().any()
    for beyond in -count - 5, -count // 2, 5000, 2**63 - 1, -(2**63):
        compare(program, (queries, torch.tensor([beyond]), pages, pool.nan_to_num(1)))
