"""Random branches and loops over tensors that alias one another and are written in place."""

import os
import random

import pytest
import torch
from scripted import Script

NAMES = ["a", "b", "c", "d"]
CONDITIONS = ["bool({x}.sum() > {y}.sum())", "bool({x}[0, 1] % 2 == 0)", "n % 2 == 0", "n > 2"]
STATEMENTS = [
    "{x} = {y}",
    "{x}, {y} = {y}, {x}",
    "{x} = ({y} + {z} + n) % 23",
    "{x} = {y}.flip(0) - 1",
    "{x}.add_(1)",
    "{x}.copy_({y} * 2 % 19)",
    "{x}[n % 3] = {y}.sum(0) % 17",
    "{x}[:, 1].neg_()",
    "log = torch.cat([log, {x}[0]])",
    "kept.append({x}.sum(1))",
    "n += 1",
]


def write_block(generator, depth):
    for _ in range(generator.randint(1, 3) if depth else 6):
        names = dict(zip("xyz", generator.sample(NAMES, 3), strict=True))
        kind = generator.randrange(6) if depth < 2 else None
        if kind == 0:
            headers = [f"if {generator.choice(CONDITIONS).format(**names)}:", "else:"]
        elif kind == 1:
            headers = [f"for _ in range(int({names['x']}[1, 1]) % 4):"]
        else:
            headers = []
            yield generator.choice(STATEMENTS).format(**names)
        for header in headers:
            yield header
            yield from (f"    {line}" for line in write_block(generator, depth + 1))


def write_function(seed):
    lines = [
        "def function(a: torch.Tensor, b: torch.Tensor, n: int):",
        "c, d, log, kept = a + b, b, torch.zeros(0), [a.sum(0)]",
        *write_block(random.Random(seed), 0),
        "return a, b, c, d, n, log, torch.stack(kept)",
    ]
    return "\n    ".join(lines) + "\n"


def make_calls(seed):
    """A function, its TorchScript, and the inputs of some calls."""
    source, names = write_function(seed), {"torch": torch}
    print(source)
    exec(source, names)
    generator = torch.Generator().manual_seed(seed)
    calls = [(*torch.randint(0, 20, (2, 3, 3), generator=generator).float(), n) for n in (0, 3)]
    return names["function"], torch.jit.CompilationUnit(source).function, calls


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUSHLIGHT_CONTROL_SEEDS", "20"))))
def test_agrees_with_pytorch(seed):
    function, scripted, calls = make_calls(seed)
    for inputs in calls:
        Script(function, *inputs, scripted=scripted).check(rtol=0, atol=0)
