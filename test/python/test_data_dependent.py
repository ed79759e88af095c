"""Sorting, and sizes that depend on data."""

import pytest
import torch
from harness import Program, check, op

NAN, INF = float("nan"), float("inf")
SIZES = pytest.mark.parametrize("sizes", ["static", "unknown"])


def make_ties(*shape, dtype=torch.float32):
    values = torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(1))
    return values.to(dtype)


@SIZES
@pytest.mark.parametrize("length", [0, 1, 2, 3, 17, 64, 1000])
def test_sort_is_stable(length, sizes):
    def sort(x):
        yield torch.sort(x, stable=True)
        yield torch.sort(x.t(), dim=0, descending=True, stable=True)
        yield torch.argsort(x, dim=0, stable=True)

    check(sort, make_ties(3, length), sizes=sizes)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_sort_ranks_nan_highest_and_zeros_equal(dtype):
    x = torch.tensor([0.0, NAN, -0.0, INF, -NAN, -INF, 1e-7, -1e-7, 0.0, -3, NAN], dtype=dtype)
    check(lambda x: [torch.sort(x, stable=True, descending=each) for each in (False, True)], x)


@pytest.mark.parametrize(
    "x",
    [
        torch.tensor([2**63 - 1, -(2**63), 0, -1, 2**63 - 2]),
        torch.tensor([200, 3, 255, 0], dtype=torch.uint8),
        torch.tensor([True, False, True, False]),
        torch.tensor(2.5),
    ],
)
def test_sort_takes_any_real_dtype(x):
    check(lambda x: [torch.sort(x, stable=True, descending=each) for each in (False, True)], x)


@SIZES
def test_ops_built_on_sort(sizes):
    def pick(x):
        for count in (0, 1, 5, 37):
            yield x.topk(count)
        yield x.topk(2, dim=0, largest=False)
        yield x.kthvalue(4), x.kthvalue(2, 1, keepdim=True)
        yield x.median(0), x.median(), op("msort", x), x.argsort(1, descending=True)

    x = torch.randperm(4 * 3 * 37).reshape(4, 3, 37) - 100.0
    x[1, 2, 5] = NAN
    check(pick, x, sizes=sizes)


@SIZES
@pytest.mark.parametrize("threshold", [-9, 0, 9])
def test_masks_select(threshold, sizes):
    def select(x):
        mask = x > threshold
        yield x.nonzero(), mask.nonzero(as_tuple=True), mask[0, 0, 0].nonzero()
        yield x.masked_select(mask[0]), x[mask].sum(), x[:, mask[0]]
        yield x[mask[:, 0, 0]] @ x[0].t()
        yield x[mask[:, :, 0], torch.tensor([1])]
        yield x[mask] * (x + 1)[mask]

    check(select, make_ties(3, 4, 5), sizes=sizes)


@SIZES
def test_repeat_interleave(sizes):
    def repeat(x, counts):
        return x.repeat_interleave(counts, 1), torch.repeat_interleave(counts, output_size=6)

    check(repeat, make_ties(2, 5), torch.tensor([0, 2, 0, 4, 0]), sizes=sizes)


def constrain(x, count):
    size = op("_local_scalar_dense", count)
    op("sym_constrain_range_for_size", size, max=4)
    return op("narrow", x, 0, 1, size), op("ones", [size, 2])


def test_item_is_a_size():
    program = check(constrain, make_ties(9), torch.tensor(3))
    program.inputs[1] = torch.tensor(5)
    assert "expected an int from 0 to 4, got 5" in program.run()[0].stderr


def test_assertion_on_data():
    program = Program(lambda x: op("_assert_async.msg", x.all(), "has a zero"), torch.ones(3))
    program.compare()
    program.inputs[0] = torch.tensor([1.0, 0, 1])
    assert "has a zero" in program.run()[0].stderr
