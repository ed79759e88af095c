"""Scans along rows, and scatters of many updates, which have templates of their own."""

import pytest
import torch
from harness import Program, load_together
from kernel_listing import run_opt


def check(function, *inputs, sizes="static", **tolerances):
    program = Program(function, *inputs, sizes=sizes)
    assert program.list_faults(program.run_here(), **tolerances) == []
    return run_opt(program, "--rushlight-pipeline=to=loops")


@pytest.mark.parametrize(("length", "sizes"), [(8, "static"), (1003, "static"), (21, "unknown")])
def test_scans_along_rows(length, sizes):
    def function(x, whole):
        yield x.cumsum(1), (1 + x / 64).cumprod(1), x.cummax(1), x.cummin(1)
        yield whole.cumsum(1), whole.cumprod(1), whole.to(torch.int8).cummax(1)
        yield (whole > 7).cummax(1), x.double().cumsum(1)

    x = torch.randn(5, length)
    x[0, 3], x[1, 2], x[1, 5] = torch.nan, torch.inf, -torch.inf
    check(function, x, torch.randint(-9, 9, (3, length)), sizes=sizes)


def test_a_running_sum_is_in_vectors_of_f64():
    x = torch.cat([torch.tensor([2.0**30]), torch.ones(999), torch.tensor([-(2.0**30)])])
    assert "vector.shuffle" in check(lambda x: x.cumsum(0), x, rtol=0, atol=0)


def test_a_running_product_keeps_a_zero_and_survives_beyond_f32():
    x = torch.full((3, 40), 1e38)
    x[0, 0], x[1, 5:] = 0, 1e-38
    check(lambda x: (x.cumprod(1), (x.double() ** 7).cumprod(1)), x)


@pytest.mark.parametrize("columns", [16, 77, 600])
def test_rows_are_scattered_in_order(columns):
    def function(x, index, rows):
        spread = index[:, None].expand_as(rows)
        return x.index_add(0, index, rows), x.scatter_reduce(0, spread, rows, "amax")

    inputs = torch.randn(50, columns), torch.randint(50, (700,)), torch.randn(700, columns)
    assert "prefetch" in check(function, *inputs, rtol=0, atol=0)


def test_the_last_row_wins_and_a_bad_index_is_reported():
    import rushlight

    x, index, rows = torch.zeros(9, 40), torch.arange(900) % 9, torch.randn(900, 40)
    program = Program(lambda x, at, y: x.index_copy(0, at, y), x, index, rows, sizes="unknown")
    (function,) = load_together([program])
    assert torch.equal(function(x, index, rows), rows[-9:])
    assert torch.equal(function(x, index[:0], rows[:0]), x)
    index[500] = 9
    with pytest.raises(rushlight.Error, match="index 9 is out of range"):
        function(x, index, rows)


@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_elements_are_scattered_in_order_along_any_axis(sizes):
    def function(x, index, values):
        for dim in range(3):
            # With one index along `dim`, no two updates meet.
            yield (
                x.scatter_add(dim, index, values),
                x.scatter_add(dim, index.narrow(dim, 0, 1), values),
            )

    index = torch.randint(7, (7, 9, 70))
    check(
        function, torch.randn(8, 10, 75), index, torch.randn(7, 9, 70), sizes=sizes, rtol=0, atol=0
    )


def test_indices_that_are_iotas_still_collide():
    def function(x, values):
        index = torch.arange(6)
        return x.index_put((index[:, None], index[:, None].expand(6, 40)), values, accumulate=True)

    check(function, torch.randn(6, 6), torch.randn(6, 40))
