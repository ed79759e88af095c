"""`--activations=int8`, and the same weights without it."""

import platform
import re

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument
from kernel_listing import count_largest_temporary, list_schedules, lower
from quantized_weights import EXACT_SUMS, FORMATS, gptq, q2_k, q4_0, q5_1, q8_0, record, roundable

import rushlight

# These add pairs of products, in vectors of each width.
X86_CPUS = ["x86-64-v3", pytest.param("x86-64-v2", marks=pytest.mark.slow)]
if torch.backends.cpu.get_cpu_capability() == "AVX512":
    X86_CPUS.append(pytest.param("x86-64-v4", marks=pytest.mark.slow))
OTHER_CPUS = X86_CPUS if platform.machine() == "x86_64" else ["neoverse-n1"]


@pytest.fixture(autouse=True)
def seed_and_guard(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", "after")


def compare(program, *flags):
    program.compare("--threads=2", *flags, **EXACT_SUMS)


def formats(*quick):
    """All formats, of which the others are left to the slow tests."""
    cases = [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in FORMATS]
    return pytest.mark.parametrize("maker", cases)


@formats(*FORMATS)
def test_formats(maker):
    program = record(maker, [0, 1, 3, 5, 7, 200], "unknown")
    schedules = list_schedules(program, activations="int8")
    for expected in "if rows == 1: byte-products", f"bits={FORMATS[maker][0]}", "unpack=strips":
        assert expected in schedules
    compare(program, "--activations=int8")


@pytest.mark.parametrize("cpu", OTHER_CPUS)
@formats(q4_0, q8_0)
def test_formats_on_other_cpus(maker, cpu):
    program = record(maker, [23], "static")
    assert "byte-products" in list_schedules(program, cpu, activations="int8")
    compare(program, "--activations=int8", f"--cpu={cpu}")


@formats(q4_0, q5_1, q2_k, gptq)
def test_formats_as_written(maker):
    program = record(maker, [2, 9], "static")
    assert f"of {FORMATS[maker][0]} bits" in lower(program, "optimized")
    assert ("block-products" in list_schedules(program)) == (FORMATS[maker][1] % 32 == 0)
    assert count_largest_temporary(program) == 9 * 150
    compare(program)


def test_live_weights_are_packed_only_for_many_rows():
    def products():
        codes = argument(lambda: torch.randint(-128, 128, (70, 3, 32), dtype=torch.int8))
        weight = (codes * argument(torch.ones, 70, 3, 1)).flatten(1)
        return [F.linear(argument(roundable, rows, 96), weight) for rows in (3, 40)]

    program = Program(products)
    methods = re.findall(r"  (\S+) tile", list_schedules(program, activations="int8"))
    assert sorted(methods) == ["byte-products", "dot-products"]
    compare(program, "--activations=int8")


def test_stacks_of_weights_and_batches_of_rows():
    stack, single = q4_0(3 * 70, 96), q8_0(70, 96)

    def products(x):
        x = x.view(3, 5, 96)
        return x @ stack().view(3, 70, 96).mT, torch.bmm(x, single().t().expand(3, -1, -1))

    program = Program(products, roundable(15, 96))
    assert list_schedules(program, activations="int8").count("byte-products") == 2
    compare(program, "--activations=int8")
    compare(program)


def test_experts():
    stack = q5_1(4 * 150, 288)

    def products(x, choices):
        return x.unsqueeze(1) @ stack().view(4, 150, 288)[choices].mT

    program = Program(products, roundable(9, 288), torch.randint(0, 4, (9,)))
    assert "byte-products" in list_schedules(program, activations="int8")
    compare(program, "--activations=int8")


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = torch.nn.Buffer(torch.randint(-128, 128, (70, 4, 32), dtype=torch.int8))
        self.scales = torch.nn.Buffer(torch.rand(70, 4, 1))

    def forward(self, x):
        return F.linear(x, (self.codes * self.scales).flatten(1))


def round_blocks(x):
    blocks = x.unflatten(1, (-1, 32))
    greatest = blocks.abs().amax(-1, keepdim=True)
    return ((blocks * (127 / greatest)).round() * (greatest / 127)).flatten(1)


@pytest.fixture(scope="module")
def compiled():
    torch.manual_seed(0)
    layer, rows = Layer(), {"x": {0: torch.export.Dim("rows")}}
    x = torch.randn(8, 128)
    return layer, rushlight.compile(layer, (x,), dynamic_shapes=rows, activations="int8")


def test_rows_are_rounded_by_blocks_and_each_on_its_own(compiled):
    layer, program = compiled
    x = torch.randn(11, 128) * torch.logspace(-3, 3, 128)
    y = program(x)
    torch.testing.assert_close(y, layer(round_blocks(x)), rtol=1e-5, atol=0.5)
    assert not torch.allclose(y, layer(x), rtol=1e-5, atol=0.5)
    for rows in 1, 3:
        assert program(x[:rows]).equal(y[:rows])


def test_extreme_rows(compiled):
    layer, program = compiled
    x = torch.randn(7, 128)
    x[0, 3], x[1, 40], x[2, 127] = torch.nan, torch.inf, -torch.inf
    x[3], x[4], x[5] = 0, x[4] * 1e-42, x[5] * 1e30
    y = program(x)
    assert y[:3].isnan().all() and (y[3] == 0).all() and (y[4].abs() < 1e-36).all()
    torch.testing.assert_close(
        y[5] / 1e30, layer(round_blocks(x[5:6]))[0] / 1e30, rtol=0, atol=0.01
    )


def test_a_file_keeps_the_option_unless_told_otherwise(compiled, tmp_path, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_GUARD_PAGES")
    layer, program = compiled
    x, path = torch.randn(2, 128), tmp_path / "layer.rush"
    program.save(path)
    assert rushlight.load(path)(x).equal(program(x))
    exact = rushlight.load(path, activations="exact")(x)
    torch.testing.assert_close(exact, layer(x), rtol=0, atol=0.01)
    assert not torch.allclose(exact, program(x), rtol=0, atol=0.01)
    with pytest.raises(rushlight.Error, match="activations must be 'exact' or 'int8', not 'int4'"):
        rushlight.load(path, activations="int4")


def test_torch_compile_and_the_code_cache_tell_the_two_apart():
    layer, x = Layer(), torch.randn(2, 128)
    for options, operand in ({}, x), ({"activations": "int8"}, round_blocks(x)):
        torch.compiler.reset()
        fast = torch.compile(layer, backend="rushlight", options={"freeze": True, **options})
        torch.testing.assert_close(fast(x), layer(operand), rtol=0, atol=0.01)
