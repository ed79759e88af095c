"""The functions that have vector forms of their own, over the whole range of their dtypes."""

import numpy as np
import pytest
import torch
from harness import Program
from kernel_listing import run_opt

COMMON = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf"]
RARE = ["log2", "tan", "asin", "acos", "atan", "sinh", "cosh"]
SPECIAL = [0, 0.5, 1, 2, 3, 4, 10, 1e-42, 1e30, torch.inf, torch.nan]
INTEGERS = {torch.float32: torch.int32, torch.float64: torch.int64}


def list_every_magnitude(dtype, count):
    end = torch.tensor(torch.inf, dtype=dtype).view(INTEGERS[dtype]).item()
    return (torch.arange(count) * (end // count | 1)).to(INTEGERS[dtype]).view(dtype)


def with_both_signs(*parts):
    x = torch.cat(parts)
    return torch.cat([x, -x])


def assert_near(result, expected, rtol, name):
    """The least subnormal step is allowed too, and zeros must have the right sign."""
    info = torch.finfo(result.dtype)
    expected = expected.to(result.dtype)
    torch.testing.assert_close(
        result,
        expected,
        rtol=rtol,
        atol=info.tiny * info.eps,
        equal_nan=True,
        msg=f"{name}: {{}}".format,
    )
    is_zero = (result == 0) & (expected == 0)
    assert torch.equal(result.signbit()[is_zero], expected.signbit()[is_zero]), name


@pytest.mark.parametrize(
    ("dtype", "names", "count", "rtol"),
    [
        (torch.float32, COMMON, 2_100_000, 6e-7),
        (torch.float32, [*RARE, "erfc"], 100_000, 6e-7),
        (torch.float64, COMMON + RARE, 20_000, 1e-15),
    ],
    ids=["f32-common", "f32-rare", "f64"],
)
def test_within_a_few_units_in_the_last_place(dtype, names, count, rtol):
    x = with_both_signs(
        list_every_magnitude(dtype, count),
        torch.arange(count // 20, dtype=dtype) * (torch.pi / 2),
        torch.linspace(0, 10, 10_001, dtype=dtype),
        torch.linspace(10, 750, 10_001, dtype=dtype),
        torch.tensor(SPECIAL, dtype=dtype),
    )
    for name in names:
        function = getattr(torch, name)
        result = Program(function, x).run_here()["0"]
        expected = function(x.double())
        if name in ("sinh", "cosh"):
            # PyTorch's vector forms overflow a little too early.
            half = (x.double().abs() / 2).exp()
            expected = torch.where(expected.isinf(), expected.sign() * (half / 2) * half, expected)
        assert_near(result, expected, rtol, name)


@pytest.mark.parametrize("dtype", list(INTEGERS), ids=str)
@pytest.mark.parametrize(("name", "units"), [("pow", 1), ("atan2", 4), ("fmod", 0)])
def test_functions_of_two_operands(name, units, dtype):
    unit = torch.finfo(dtype).eps
    x = with_both_signs(
        list_every_magnitude(dtype, 200),
        torch.linspace(0.01, 9, 100, dtype=dtype),
        torch.linspace(10, 2000, 50, dtype=dtype),
        1 + torch.arange(-5, 6, dtype=dtype) * unit,
        torch.tensor(SPECIAL, dtype=dtype),
    )
    result = Program(getattr(torch, name), x[:, None], x).run_here()["0"]
    # PyTorch's vector form of fmod gives NaN where the quotient overflows, so NumPy is the judge.
    with np.errstate(all="ignore"):
        wide = x.double().numpy()
        expected = getattr(np, {"pow": "power", "atan2": "arctan2"}.get(name, name))(
            wide[:, None], wide
        )
    assert_near(result, torch.from_numpy(expected), units * unit, name)


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 24), (torch.float64, 53)], ids=str)
def test_whole_powers_and_their_logarithms_are_exact(dtype, bits):
    pairs = [(base, n) for base in range(1, 3000) for n in range(bits) if base**n < 2**bits]
    bases, exponents = torch.tensor(pairs, dtype=dtype).T
    logs = torch.arange(-149, 128, dtype=dtype)
    twos = torch.tensor([2.0**n for n in logs.tolist()], dtype=dtype)
    saved = Program(lambda x, y, z: (x**y, z.log2()), bases, exponents, twos).run_here()
    assert saved["0"].tolist() == [base**n for base, n in pairs]
    assert torch.equal(saved["1"], logs)


def test_powers_of_two():
    whole = torch.cat([torch.arange(-160.0, 140), torch.tensor([-torch.inf, torch.inf, torch.nan])])
    between = torch.linspace(-152, 129, 100_003)
    saved = Program(lambda x, y: (x.exp2(), 2**y), whole, between).run_here()
    exact, close = (each.double().exp2().float() for each in (whole, between))
    torch.testing.assert_close(saved["0"], exact, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(saved["1"], close, rtol=3e-7, atol=2.0**-149)


@pytest.mark.parametrize("cpu", ["x86-64-v3", "neoverse-n1"])
def test_the_c_library_is_not_called(cpu):
    def function(x, y):
        return x.pow(x).log2().asin().atan2(x).cosh(), y.pow(y).exp().log().tanh().erf().acos()

    program = Program(function, torch.rand(64), torch.rand(64, dtype=torch.float64))
    assembly = run_opt(program, f"--rushlight-pipeline=cpu={cpu}", "--rushlight-print-assembly")
    mnemonics = {line.split()[0] for line in assembly.splitlines() if line.strip()}
    assert mnemonics & {"ret", "retq"}
    assert not mnemonics & {"bl", "callq"}
