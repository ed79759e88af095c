"""Matrices that are singular, badly scaled or degenerate, and gradients under `torch.compile`."""

import pytest
import torch
from harness import Program, load_together, op, unchecked_op
from torch import linalg
from torch.testing import assert_close

import rushlight

SINGULAR = torch.tensor([[[2.0, 1], [1, 2]], [[1, 2], [2, 4]]])


def compile_(function):
    torch.compiler.reset()
    return torch.compile(function, backend="rushlight", fullgraph=True, options={"fallback": False})


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("linalg_inv", [SINGULAR], "singular: its diagonal element 2 is zero"),
        ("linalg_cholesky", [SINGULAR], "not positive-definite: its leading minor of order 2"),
        ("linalg_svdvals", [SINGULAR / 0], "holds an infinity or a NaN"),
        ("linalg_lu_solve", [SINGULAR[0], torch.tensor([1, 3]).int(), SINGULAR], "1 to 2, got 3"),
    ],
)
def test_bad_matrices_fail_the_call(name, operands, message):
    program = Program(lambda *inputs: unchecked_op(f"aten.{name}", *inputs), *operands)
    with pytest.raises(rushlight.Error, match=message):
        program.run_here()


def test_the_check_of_a_factorization_survives_torch_compile():
    fast = compile_(linalg.inv)
    assert_close(fast(SINGULAR + torch.eye(2)), linalg.inv(SINGULAR + torch.eye(2)))
    with pytest.raises(rushlight.Error, match="singular"):
        fast(SINGULAR)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients(dynamic):
    def function(a):
        # The determinant saves other factors if its operand is not contiguous.
        determinants = linalg.det(a) + linalg.det(a.mT) + linalg.slogdet(a[:, 1:, 1:]).logabsdet
        return determinants.sum() + linalg.cholesky(a @ a.mT).sin().sum()

    a = torch.randn(2, 4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a.requires_grad_()
    fast = torch.compile(
        function, backend="rushlight", dynamic=dynamic, options={"fallback": False}
    )
    assert_close(torch.autograd.grad(fast(a), a), torch.autograd.grad(function(a), a))


def make_hard_matrices(size, dtype):
    torch.manual_seed(0)
    x, one = torch.randn(size, size, dtype=dtype), torch.eye(size, dtype=dtype)
    turn, grades = linalg.qr(x).Q, torch.logspace(0, -30, size, dtype=torch.float64)
    twice = turn * (torch.arange(size) % 2 * 2 - 1) @ turn.mH
    plain = [x, x * 0, x * 0 + 1, one, twice, x[:, :2] @ x[:2], x.triu(1), x * grades]
    return torch.stack([*plain, turn * grades @ x, x * 1e200, x * 1e-200])


@pytest.mark.parametrize(
    "dtype", [torch.float64, pytest.param(torch.cdouble, marks=pytest.mark.slow)]
)
def test_factors_of_hard_matrices_are_orthogonal_and_give_them_back(dtype):
    def function(a, hermitian):
        return op("linalg_qr", a), op("linalg_svd", a), op("linalg_eigh", hermitian)

    a = make_hard_matrices(19, dtype)
    hermitian, scale = a + a.mH, a.abs().amax((1, 2), keepdim=True).clamp_min(1e-300)
    saved = Program(function, a, hermitian).run_here()
    q, r, u, s, vh, w, v = (saved[str(index)] for index in range(7))
    pairs = [(q @ r, a), (u * s[:, None] @ vh, a), (v * w[:, None] @ v.mH, hermitian)]
    pairs += [(s[:, None], linalg.svdvals(a)[:, None])]
    pairs += [(w[:, None], linalg.eigvalsh(hermitian)[:, None])]
    for actual, expected in pairs:
        assert_close(actual / scale, expected / scale, rtol=0, atol=5e-13)
    for basis in q, u, vh, v:
        assert_close(basis.mH @ basis, torch.eye(19, dtype=dtype).expand_as(a), rtol=0, atol=1e-13)


@pytest.mark.slow
def test_blocks_of_any_count_and_a_last_one_that_is_short():
    def function(a, b):
        yield op("linalg_lu_factor_ex", b), op("linalg_lu_factor_ex", b.mT), op("linalg_qr", b)
        yield op("linalg_solve", a, b), op("linalg_cholesky", a)

    def record(size, columns):
        x, b = (torch.randn(2, size, each, dtype=torch.float64) for each in (size, columns))
        return Program(function, x @ x.mT + torch.eye(size), b, sizes="symbolic")

    torch.manual_seed(0)
    (compiled,) = load_together([record(5, 3)])
    for sizes in (5, 3), (16, 17), (33, 32), (100, 70):
        call = record(*sizes)
        assert not call.list_faults(call.run_here(function=compiled), rtol=1e-9, atol=1e-9)
