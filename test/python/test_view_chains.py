"""Long chains of transposes and reshapes, whose index arithmetic does not cancel."""

import pytest
import torch
from harness import Program, load_together
from kernel_listing import get_forms


def shuffle(x, rows, rounds=12):
    for step in range(rounds):
        x = x.reshape(rows[step % len(rows)], -1).t().reshape(x.shape)
    return x


def write_at_the_end(x, rows):
    shuffled = shuffle(x, rows)
    shuffled[1] = -1
    return shuffled


def add_between(x, rows):
    for step in range(12):
        x = shuffle(x, rows[step % len(rows) :], 1) + 1
    return x


USES = [
    shuffle,
    write_at_the_end,
    add_between,
    lambda x, rows: shuffle(x, rows) @ shuffle(x, rows).t(),
    lambda x, rows: shuffle(x @ torch.eye(x.shape[1]), rows) + x,
    lambda x, rows: shuffle(x, rows)[x[0, :3].long()],
]


@pytest.mark.parametrize(
    ("shape", "rows", "optimize"),
    [((128, 64), [2], True), ((128, 64), [2], False), ((14, 15), [6, 10], True)],
)
def test_every_use_agrees_with_pytorch(shape, rows, optimize):
    x = torch.randint(0, 14, shape, generator=torch.Generator().manual_seed(0)).float()
    programs = [Program(lambda x, use=use: use(x, rows), x) for use in USES]
    for program, function in zip(programs, load_together(programs, optimize), strict=True):
        assert not program.list_faults(program.run_here(function=function), rtol=0, atol=0)


def test_only_long_chains_are_cut():
    def count_kernels(rounds):
        return len(get_forms(Program(lambda x: shuffle(x, [6, 10], rounds), torch.ones(210))))

    assert count_kernels(2) == 1
    assert 4 <= count_kernels(40) <= 20
