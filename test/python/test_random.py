"""How the random state advances. op_cases/draws.py checks the distributions."""

import torch
from harness import Program, op
from scripted import Script


def get_draws(program, *flags):
    done, saved = program.run(*flags)
    assert done.returncode == 0, done.stderr
    return saved["0"]


def test_bits_do_not_depend_on_fusion_or_threads():
    program = Program(lambda: op("rand", [300, 1000]))
    first = get_draws(program, "--threads=1")
    assert torch.equal(get_draws(program, "--threads=3"), first)
    assert torch.equal(get_draws(program, "-O0"), first)


def test_each_trip_of_a_loop_draws_the_next_numbers():
    def looped(trips: int):
        total = torch.zeros(8)
        for _ in range(trips):
            total = total + torch.rand(8)
        return total + torch.rand(8)

    unrolled = Program(lambda: sum(op("rand", [8]) for _ in range(4)))
    assert torch.equal(get_draws(Script(looped, 3)), get_draws(unrolled))
