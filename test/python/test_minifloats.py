"""8-bit and 4-bit floats: their conversions, how they travel, and weights that stay that small."""

from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import Program, as_tensor, load_together, unchecked_op
from kernel_listing import count_largest_temporary, lower
from safetensors.torch import load_file
from test_torchao import strict_inference  # noqa: F401
from torch.testing import assert_close
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, unpack_uint4
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.prototype.mx_formats.utils import to_blocked

import rushlight as package

E4M3, E8M0, PAIRS = torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
FLOAT8S = [E4M3, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, E8M0]
BYTES = torch.arange(256, dtype=torch.uint8)
CLOSE = {"rtol": 1e-5, "atol": 1e-4}


def list_hard_floats():
    """Every bf16, which includes each tie of each format, with the f32 on either side of it."""
    bits = (torch.arange(2**16) << 16)[:, None] + torch.tensor([-1, 0, 1])
    return bits.to(torch.int32).view(torch.float32).flatten()


def assert_same_floats(actual, expected):
    """Zeros must agree in their sign. NaNs need not."""
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert (actual.signbit() == expected.signbit())[~expected.isnan()].all()


def convert_both_ways(x, codes):
    for dtype in FLOAT8S:
        yield x.to(dtype).view(torch.uint8)
        yield codes.view(dtype).float()


@pytest.mark.parametrize("flags", [(), ("-O0",), ("--cpu=generic",)], ids=str)
def test_conversions_have_pytorchs_bits(flags):
    program = Program(convert_both_ways, list_hard_floats(), BYTES)
    done, saved = program.run(*flags)
    assert done.returncode == 0, done.stderr
    for number, expected in enumerate(program.results):
        assert_same_floats(saved[str(number)], expected)


@pytest.mark.parametrize("dialect", ["torch", "linalg"])
def test_conversions_survive_an_export(rushlight, dialect):
    program = Program(convert_both_ways, list_hard_floats(), BYTES)
    Path("p.mlir").write_text(program.text)
    rushlight("compile", "p.mlir", f"--emit={dialect}", "-o", "out.mlir")
    inputs = [program.inputs[0], BYTES.view(torch.int8) if dialect == "linalg" else BYTES]
    results = package.load("out.mlir")(*inputs)
    for result, expected in zip(results, program.results, strict=True):
        assert_same_floats(result.view(expected.dtype).float(), expected.float())


@pytest.fixture(scope="module")
def reversal():
    inputs = [BYTES.view(16, 16).view(dtype) for dtype in [*FLOAT8S, PAIRS]]
    return Program(lambda *each: [x.view(torch.uint8).flip(0).view(x.dtype) for x in each], *inputs)


def assert_same_bytes(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == wanted.dtype
        assert result.view(torch.uint8).equal(wanted.view(torch.uint8))


def test_files_and_tensors_keep_the_bytes(reversal):
    done, saved = reversal.run()
    assert done.returncode == 0, done.stderr
    assert_same_bytes([saved[str(number)] for number in range(6)], reversal.results)
    assert_same_bytes(load_together([reversal])[0](*reversal.inputs), reversal.results)


def test_numpy_arrays_have_the_dtypes_of_ml_dtypes():
    program = Program(lambda x: x.to(torch.float8_e5m2), BYTES[:100].view(E4M3))
    result = load_together([program])[0](np.arange(100, dtype="u1").view(ml_dtypes.float8_e4m3fn))
    assert_same_bytes([as_tensor(result)], program.results)


@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
def test_the_command_reads_and_prints_numbers(rushlight, dtype):
    values = BYTES.view(dtype).float()
    finite = values[values.isfinite()].sort().values.double()
    numbers = torch.cat([finite, (finite[1:] + finite[:-1]) / 2, torch.tensor([torch.nan])])
    program = Program(lambda x: x, numbers.to(dtype))
    Path("p.mlir").write_text(program.text)
    name = "f8" + str(dtype).removeprefix("torch.float8_").upper()
    given = f"--input={len(numbers)}x{name}={' '.join(map(str, numbers.tolist()))}"
    printed = rushlight("run", "p.mlir", given).stdout.rpartition("=")[2]
    assert_close(
        torch.tensor(list(map(float, printed.split()))),
        numbers.to(dtype).float(),
        rtol=1e-5,
        atol=0,
        equal_nan=True,
    )


def test_literals_and_random_inputs(rushlight):
    Path("p.mlir").write_text("""
    !four = !torch.vtensor<[4],f8E5M2>
    !many = !torch.vtensor<[999],f8E4M3FN>
    func.func @main(%x: !many) -> (!four, !four, !many) {
      %0 = torch.vtensor.literal(dense<[1.0, -0.75, 0x7C, 0.0]> : tensor<4xf8E5M2>) : !four
      %1 = torch.vtensor.literal(dense<-2.5> : tensor<4xf8E5M2>) : !four
      return %0, %1, %x : !four, !four, !many
    }""")
    rushlight("run", "p.mlir", "--input=999xf8E4M3FN=random", "--output=@out.safetensors")
    saved = {key: value.float() for key, value in load_file("out.safetensors").items()}
    assert saved["0"].tolist() == [1, -0.75, torch.inf, 0]
    assert saved["1"].tolist() == [-2.5] * 4
    assert 0.9 < saved["2"].std() < 1.1


def make_factor(rows, depth, dtype):
    """A matrix as it is stored, and its values."""
    if dtype != PAIRS:
        stored = torch.randn(rows, depth).to(dtype)
        return stored, stored.float()
    pairs = torch.randint(256, (rows, depth // 2), dtype=torch.uint8)
    return pairs.view(PAIRS), f4_unpacked_to_f32(unpack_uint4(pairs))


def spread(scales, values, height, size):
    wide = scales.float().repeat_interleave(height, 0).repeat_interleave(size, 1)
    return values * wide[: len(values), : values.shape[1]]


def multiply(name, *operands, weights=()):
    """PyTorch has block scales only on a GPU, so the op is recorded and not run."""

    def spell(value):
        if isinstance(value, list):
            return [spell(item) for item in value]
        is_input = torch.is_tensor(value) and all(value is not each for each in weights)
        return Program.current.add_argument(value) if is_input else value

    program = Program(lambda: unchecked_op(f"aten.{name}", *spell(list(operands))))
    done, saved = program.run()
    assert done.returncode == 0, done.stderr
    return program, saved["0"]


@pytest.mark.parametrize(
    ("dtype", "scale_dtype", "size"), [(E4M3, E8M0, 32), (PAIRS, E8M0, 32), (PAIRS, E4M3, 16)]
)
def test_swizzled_block_scales(dtype, scale_dtype, size):
    (a, left), (b, right) = make_factor(3, 320, dtype), make_factor(528, 320, dtype)
    scales = [(torch.rand(len(x), 320 // size) + 0.1).to(scale_dtype) for x in (a, b)]
    expected = spread(scales[0], left, 1, size) @ spread(scales[1], right, 1, size).t()
    first, second = (to_blocked(x.view(torch.uint8)).view(scale_dtype) for x in scales)
    columns = b.view(torch.uint8).t().contiguous().view(dtype)
    _, result = multiply("_scaled_mm", a, columns, first, second, None, None, torch.float32)
    assert_close(result, expected, **CLOSE)

    recipes, half = [3 if size == 32 else 2, 0], torch.tensor([0.5])
    operands = [first, half], recipes, [1, 0], [second, half], recipes, [1, 0]
    program, result = multiply(
        "_scaled_mm_v2", a, columns, *operands, None, torch.float32, weights=[columns, second]
    )
    assert_close(result, expected / 4, **CLOSE)
    assert f"<{size} of {4 if dtype == PAIRS else 8} bits>" in lower(program, "optimized")
    assert count_largest_temporary(program) == 3 * 528


def test_scales_for_blocks_of_128():
    (a, left), (b, right) = make_factor(5, 300, E4M3), make_factor(200, 300, E4M3)
    rows, tiles, bias = torch.rand(5, 3), torch.rand(2, 3), torch.randn(200)
    expected = spread(rows, left, 1, 128) @ spread(tiles, right, 128, 128).t() + bias
    _, result = multiply("_scaled_mm", a, b.t(), rows, tiles.t(), bias, None, torch.float32)
    assert_close(result, expected, **CLOSE)
    padded = torch.cat([tiles.t(), torch.zeros(1, 2)])
    operands = [rows], [4], [0], [padded], [5], [0]
    assert_close(
        multiply("_scaled_mm_v2", a, b.t(), *operands, bias, torch.float32)[1], expected, **CLOSE
    )


class Layer(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(weight, requires_grad=False)

    def forward(self, x):
        plain = self.weight.dtype == E4M3
        return x @ (self.weight.float() if plain else self.weight.dequantize(torch.float32)).t()


WEIGHTS = {
    "f8": (lambda w: w.to(E4M3), 8),
    "mxfp8": (lambda w: MXTensor.to_mx(w, E4M3), 8),
    "mxfp4": (lambda w: MXTensor.to_mx(w, PAIRS), 4),
    "nvfp4": (
        lambda w: NVFP4Tensor.to_nvfp4(w, 16, torch.tensor(0.01), is_swizzled_scales=True),
        4,
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        "f8",
        pytest.param("mxfp8", marks=pytest.mark.slow),
        "mxfp4",
        pytest.param("nvfp4", marks=pytest.mark.slow),
    ],
)
def test_weights_stay_small(name, tmp_path):
    quantize, bits = WEIGHTS[name]
    model, x = Layer(quantize(torch.randn(528, 320))), torch.randn(3, 320)
    path = tmp_path / "model.rush"
    package.compile(model, (x,)).save(path)
    assert_close(package.load(path)(x), model(x), **CLOSE)
    program = SimpleNamespace(text=package.export(model, (x,), weights="external"))
    assert f" of {bits} bits>" in lower(program, "optimized")
    assert count_largest_temporary(program) == 3 * 528


def test_torch_compile_takes_them_as_inputs_and_results():
    def requantize(x, weight):
        return (x @ weight.float()).to(torch.float8_e5m2)

    x, weight = torch.randint(9, (3, 8)).float(), torch.randint(9, (8, 5)).to(E4M3)
    result = torch.compile(requantize, backend="rushlight")(x, weight)
    assert_same_bytes([result], [requantize(x, weight)])
