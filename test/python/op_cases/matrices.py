import torch
from harness import argument, op

from . import case, given, normal

SIZES = ("static", "symbolic")
DTYPES = (torch.float64, torch.complex64)
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


def positive_definite(*sizes, dtype):
    def make():
        x = torch.randn(sizes, dtype=dtype)
        return x @ x.mH + torch.eye(sizes[-1])

    return argument(make)


@case(DTYPES, SIZES, **CLOSE)
def triangular_systems(dtype):
    a, b = positive_definite(2, 4, 4, dtype=dtype), normal(4, 3, dtype=dtype)
    yield op("linalg_solve_triangular", a, b.mT, upper=True, left=False)
    yield op("triangular_solve", b, a, False, True, True)
    factor, info = op("linalg_cholesky_ex", a)
    op("_linalg_check_errors", info, "linalg.cholesky", is_matrix=False)
    yield factor, op("linalg_cholesky", a, upper=True), op("linalg_cholesky_ex", -a)[1]
    yield op("cholesky_solve", b, factor), op("cholesky_inverse", factor)


@case(DTYPES, SIZES, **CLOSE)
def elimination(dtype):
    a, b = positive_definite(2, 4, 4, dtype=dtype).flip(1), normal(2, 4, 3, dtype=dtype)
    packed, pivots, info = op("linalg_lu_factor_ex", a)
    yield packed, pivots, info, op("linalg_lu_factor", b), op("linalg_lu", b)
    yield op("lu_unpack", packed, pivots), op("linalg_lu_solve", packed, pivots, b, adjoint=True)
    yield op("_linalg_solve_ex", a, b), op("linalg_solve", a, b[..., 0])
    yield op("linalg_inv", a), op("linalg_inv_ex", a * 0)[1]


@case(DTYPES, SIZES, **CLOSE)
def determinants(dtype):
    a = given([[[1, 2, 0], [3, 1, 4], [2, 2, 5]], [[1, 2, 4], [2, 4, 8], [0, 1, 2]]], dtype)
    yield op("_linalg_det", a), op("linalg_det", a), op("_linalg_slogdet", a)
    yield op("linalg_slogdet", a), op("logdet", a[:1])


@case(DTYPES, SIZES, **CLOSE)
def reflections(dtype):
    a = normal(2, 4, 3, dtype=dtype)
    vectors, factors = op("geqrf", a)
    yield vectors, factors, op("linalg_qr", a, "complete")
    yield op("linalg_householder_product", vectors, factors)
    yield op("ormqr", vectors, factors, a.mT, False, True)


@case(DTYPES, SIZES, **CLOSE)
def several_blocks(dtype):
    a, b = positive_definite(2, 35, 35, dtype=dtype), normal(2, 35, 18, dtype=dtype)
    # The column of zeros makes it singular in the second block.
    yield op("linalg_lu_factor_ex", b.mT * (torch.arange(35) != 16)), op("linalg_cholesky", a)
    vectors, factors = op("geqrf", b)
    yield vectors, factors, op("linalg_householder_product", vectors, factors)
    yield op("linalg_solve_triangular", a, b, upper=True)


@case(DTYPES[:1], SIZES, **CLOSE)
def spectra(dtype):
    a, square = normal(2, 4, 3, dtype=dtype), normal(3, 3, dtype=dtype)
    # Only the signs of the vectors are open.
    yield [part.abs() for part in (*op("linalg_svd", a, False), *op("linalg_eigh", square))]
    yield op("linalg_svdvals", a), op("_linalg_svd", a, False, False)
    yield op("linalg_eigvalsh", square), op("_linalg_eigh", square, "U", False)


@case(DTYPES[:1], SIZES, **CLOSE)
def matrix_functions(dtype):
    a, square = normal(2, 4, 3, dtype=dtype), positive_definite(3, 3, dtype=dtype)
    yield op("linalg_matrix_exp", square * -3), op("linalg_matrix_power", square, 5)
    yield op("linalg_pinv.atol_rtol_float", a, rtol=0.4), op("linalg_polar", a)
    yield op("linalg_pinv.atol_rtol_tensor", square, hermitian=True)
    yield op("linalg_matrix_norm", a, -1, [2, 0]), op("linalg_matrix_norm.str_ord", a, "nuc")
    yield op("linalg_norm", a), op("linalg_norm.ord_str", square, "fro")
