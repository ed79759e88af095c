"""How the random state advances. op_cases/draws.py checks the distributions."""

import subprocess

import pytest
import torch
from harness import Program, op
from scripted import Script

import rushlight


def get_draws(program, *flags):
    done, saved = program.run("--seed=3", *flags)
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


def test_the_command_repeats_only_with_a_seed(executable, tmp_path):
    (tmp_path / "p.mlir").write_text(Program(lambda: op("rand", [8])).text)
    printed = [
        subprocess.check_output([executable, "run", tmp_path / "p.mlir", *flags])
        for flags in [[], [], ["--seed=2"], ["--seed=1"], ["--seed=1"]]
    ]
    assert len(set(printed)) == 4 and printed[3] == printed[4]


def test_programs_follow_the_seed_of_pytorch(tmp_path):
    x = torch.zeros(8)
    compiled = rushlight.compile(lambda x: x + torch.randn(8), (x,))
    compiled.save(tmp_path / "p.rush")

    def draw_twice(program, seed):
        torch.manual_seed(seed)
        return program(x).tolist(), program(x).tolist()

    first, second = draw_twice(compiled, 1)
    assert first != second
    assert draw_twice(compiled, 1) == draw_twice(rushlight.load(tmp_path / "p.rush"), 1)
    assert draw_twice(compiled, 2)[0] != first
    seeded = [rushlight.load(tmp_path / "p.rush", seed=5)]
    seeded.append(rushlight.compile(lambda x: x + torch.randn(8), (x,), seed=5))
    assert draw_twice(seeded[0], 1) == draw_twice(seeded[1], 2)
    with pytest.raises(rushlight.Error, match="seed must be an int"):
        rushlight.load(tmp_path / "p.rush", seed=-1)


def test_only_unseeded_draws_take_from_the_generator_of_pytorch(tmp_path):
    def load(**functions):
        texts = [Program(f).text.replace("@main", f"@{name}") for name, f in functions.items()]
        (tmp_path / "p.mlir").write_text("\n".join(texts))
        return rushlight.load(tmp_path / "p.mlir", function=list(functions))

    def draw():
        return op("rand", [8])

    free = load(draw=draw, count=lambda: op("arange", 3))
    own = load(draw=draw, restart=lambda: (op("manual_seed", 5), draw())[1])
    before = torch.get_rng_state()
    free["count"]()
    draws = [(own["restart"](), own["draw"]().tolist())[1] for _ in range(2)]
    assert draws[0] == draws[1] and torch.equal(torch.get_rng_state(), before)
    free["draw"]()
    assert not torch.equal(torch.get_rng_state(), before)
