"""Sorts and selections, on each of the template's paths. Ties go to the lower index."""

import pytest
import torch
from harness import Program, load_together, op
from kernel_listing import get_forms, run_opt


def make_rows(length, dtype):
    """Random rows, then ones with many ties, in order, in reverse, and with extreme values."""
    generator = torch.Generator().manual_seed(length)
    noise = torch.randn(5, length, generator=generator, dtype=torch.float64) * 100
    rows = torch.cat([noise, (noise[:1] / 80).round(), noise[:1].sort()[0], -noise[:1].sort()[0]])
    rows = rows.to(dtype) if dtype.is_floating_point else rows.long().to(dtype)
    if dtype.is_floating_point:
        extremes = [torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0]
    else:
        extremes = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    extremes = torch.tensor(extremes, dtype=dtype)
    rows[0, ::3] = extremes[torch.randint(len(extremes), rows[0, ::3].shape, generator=generator)]
    rows[1], rows[2] = extremes[0], extremes[1]
    return rows


def select(x, template):
    count = template.shape[0]
    return x.topk(count)[1], x.topk(count, largest=False)[1]


def check_selection(function, rows, count):
    for indices, descending in zip(function(rows, torch.empty(count)), (True, False), strict=True):
        expected = rows.argsort(stable=True, descending=descending)[:, :count]
        assert torch.equal(indices, expected), (rows.shape, count, descending)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64], ids=str
)
def test_static_sizes(dtype):
    for length, count in [(1, 1), (37, 37), (1000, 7), (1000, 500), (1001, 1001)]:
        rows = make_rows(length, dtype)
        (function,) = load_together([Program(select, rows, torch.empty(count))])
        check_selection(function, rows, count)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.int64], ids=str)
def test_symbolic_sizes(dtype):
    def function(x, template):
        count = op("sym_size.int", template, 0)
        return [op("topk", x, count, -1, largest, True)[1] for largest in (True, False)]

    program = Program(function, make_rows(9, dtype), torch.empty(3), sizes="unknown")
    (compiled,) = load_together([program])
    for length in (1, 2, 15, 16, 17, 96, 97, 192, 193, 257, 8200):
        for count in {0, min(length, 50), length // 2, length}:
            check_selection(compiled, make_rows(length, dtype), count)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_one_rank_is_selected(dtype):
    def function(x, template):
        return op("kthvalue", x, op("sym_size.int", template, 0), -1, False)[1]

    program = Program(function, make_rows(9, dtype), torch.empty(3), sizes="unknown")
    assert "core.selects_one" in run_opt(program, "--rushlight-pipeline=to=kernels")
    (compiled,) = load_together([program])
    for length in (1, 40, 193, 1001):
        rows = make_rows(length, dtype)
        order = rows.argsort(stable=True)
        for rank in (0, length // 3, length - 1):
            assert torch.equal(compiled(rows, torch.empty(rank + 1)), order[:, rank])


def test_a_sort_and_a_selection_of_one_size_share_no_kernel():
    x = torch.randperm(300)
    program = Program(lambda x, y: (x.kthvalue(300)[1], y.argsort()), x, x.flip(0))
    assert program.list_faults(program.run_here()) == []


def test_many_candidates_are_searched():
    candidates = torch.cat([torch.arange(100.0) * 3, torch.full((200,), torch.nan)])
    x = torch.cat([torch.arange(-5.0, 310), torch.tensor([torch.nan, torch.inf, -0.0])])
    program = Program(lambda x, y: (torch.isin(x, y), torch.isin(x, 1 / y)), x, candidates)
    assert "sort" in get_forms(program)
    assert program.list_faults(program.run_here()) == []


def test_the_sort_computes_its_keys():
    assert get_forms(Program(lambda x: x.argsort(descending=True), torch.randn(4, 300))) == ["sort"]


def test_a_value_that_the_keys_follow_from_is_also_stored():
    def function(x):
        keys = x * 3 % 7
        return keys.topk(0)[1], keys.argsort(stable=True), keys

    program = Program(function, torch.randint(100, (5, 301)))
    assert program.list_faults(program.run_here()) == []
