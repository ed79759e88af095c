"""Products of dequantised bytes, and the quantisations around them.

Scales are powers of two unless a test says otherwise, so eager's floats are exact and ties abound.
"""

import math
import platform
import re
from types import SimpleNamespace

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from harness import Program
from kernel_listing import get_forms, lower

import rushlight

OPS = torch.ops.quantized_decomposed
U8, I8 = torch.uint8, torch.int8
OTHER_CPU = "x86-64-v3" if platform.machine() == "x86_64" else "generic"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def get_range(dtype):
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def make_codes(*sizes, dtype=I8):
    least, greatest = get_range(dtype)
    return torch.randint(least, greatest + 1, sizes, dtype=dtype)


def make_scales(*sizes):
    return 2.0 ** torch.randint(-7, -3, sizes)


def quantize(x, scale, zero, dtype=U8):
    return OPS.quantize_per_tensor(x, scale, zero, *get_range(dtype), dtype)


def dequantize(codes, scale, zero):
    return OPS.dequantize_per_tensor(codes, scale, zero, *get_range(codes.dtype), codes.dtype)


def make_weight(*sizes, dtype=I8, zeros=(0, 1)):
    """A function that dequantises a weight with a zero point in `zeros` for each channel."""
    parts = make_codes(*sizes, dtype=dtype), make_scales(sizes[0]), torch.randint(*zeros, sizes[:1])
    return lambda: OPS.dequantize_per_channel(*parts, 0, *get_range(dtype), dtype)


def list_products(program):
    """The result's dtype for each matmul of a call."""
    return re.findall(r"core\.matmul .*, (\w+)>$", lower(program, "optimized"), re.MULTILINE)


def list_stored(program, least):
    """The dtypes of the tensors of at least so many elements that a call writes, in order."""
    launches = re.findall(r"core\.launch .* -> (.*)", lower(program))
    types = re.findall(r"tensor<\[([\d, ]*)\], (\w+)>", " ".join(launches))
    return [
        dtype for sizes, dtype in types if math.prod(map(int, re.findall(r"\d+", sizes))) >= least
    ]


def require_exact(program, *flags):
    program.compare(*flags, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_zero_points_of_either_operand(sizes):
    weights = [
        make_weight(19, 37),
        make_weight(19, 37, zeros=(-9, 9)),
        make_weight(19, 37, dtype=U8, zeros=(100, 160)),
        make_weight(19, 37, zeros=(-400, 400)),
    ]
    whole = make_codes(19, 37, dtype=U8)

    def project(unsigned, signed):
        for weight in weights:
            yield F.linear(dequantize(unsigned, 0.25, 131), weight())
        yield F.linear(dequantize(signed, 0.5, 0), weights[1]())
        yield F.linear(dequantize(signed, 0.5, -128), dequantize(whole, 0.125, 77))
        yield F.linear(dequantize(signed, 0.5, 300), weights[2]())

    program = Program(project, make_codes(3, 5, 37, dtype=U8), make_codes(1, 37), sizes=sizes)
    require_exact(program)
    assert list_products(program) == ["i32"] * 7


def test_any_spelling_will_do():
    right, columns = make_codes(40, 6), make_scales(6)

    def multiply(left, rows, zeros):
        yield (rows * left) @ (right.float() / 4)
        yield ((left.int() + zeros) * rows.double()).float() @ (right * columns)
        yield (left - (zeros + 0.5)) @ right.float()
        yield (left.view(2, 15, 40) * rows[:2, None]).flatten(0, 1) @ right.float()
        yield left.view(2, 15, 40).float() @ (left.view(2, 40, 15) * 0.5)
        yield left.long() @ right.long(), torch._int_mm(left.to(U8), right)
        # So few columns become rows.
        yield (left - zeros.float()) @ ((right[:, :2] - 3.0) * columns[:2])

    zeros = torch.randint(-20, 20, (30, 1))
    program = Program(multiply, make_codes(30, 40), make_scales(30, 1), zeros)
    require_exact(program)
    assert set(list_products(program)) == {"i32"}


def test_other_products_stay_as_written():
    right, long = make_codes(24, 8), torch.full((34_000, 8), 255, dtype=U8)

    def multiply(left, scales, wide):
        yield (left * scales) @ right.float()
        yield (left - scales) @ right.float()
        yield (left * 0.5 + 1) @ right.float()
        yield wide.float() @ long.float()

    program = Program(multiply, make_codes(5, 24), make_scales(24), long.t()[:2].contiguous())
    program.compare(rtol=1e-4, atol=0)
    assert list_products(program) == ["f32"] * 4


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_convolutions_pad_with_the_zero_point(sizes):
    symmetric, shifted = make_weight(10, 18, 3, 3), make_weight(10, 9, 3, 2, zeros=(-5, 5))
    line, colour = make_weight(5, 18, 4), make_weight(5, 3, 2, 3, zeros=(-5, 5))

    def convolve(codes):
        image = dequantize(codes, 0.5, 120)
        yield F.conv2d(image, symmetric(), padding=1)
        yield F.conv2d(dequantize(codes, 0.5, 0), shifted(), None, (2, 1), (1, 2), (1, 2), 2)
        yield F.conv2d(image, shifted(), None, 2, 1, 1, 2)
        yield F.conv1d(image[:, :, 0], line(), padding=2)
        yield F.conv2d(image[:, :3], colour(), padding=(0, 1))

    program = Program(convolve, make_codes(2, 18, 9, 7, dtype=U8), sizes=sizes)
    require_exact(program)
    assert list_products(program) == ["i32"] * 5


def test_requantizing_is_one_multiply_add_for_each_term():
    main, shortcut = make_codes(24, 16), make_codes(24, 16)
    bias = torch.randint(-9, 9, (24,)) / 4

    def add_branches(codes):
        x = dequantize(codes, 0.25, 0)
        y = F.linear(x, dequantize(main, 1 / 64, 0), bias)
        residual = quantize(F.linear(x, dequantize(shortcut, 1 / 64, 0)), 4, 120)
        return quantize((y + dequantize(residual, 4, 120)).relu(), 2, 0)

    program = Program(add_branches, make_codes(3, 11, 16, dtype=U8))
    require_exact(program)
    assert list_stored(program, 33 * 24) == ["u8", "u8"]
    last = lower(program, "optimized").rpartition("core.materialize")[2]
    assert (last.count("<mul>"), last.count("core.contracts"), last.count("<max>")) == (2, 2, 0)


def test_narrow_groups_read_bytes():
    depthwise = make_weight(20, 1, 3, 3, dtype=U8, zeros=(120, 136))
    grouped = make_weight(20, 4, 3, 3, zeros=(-5, 5))

    def convolve(codes):
        for zero in 0, 77:
            image = dequantize(codes.permute(0, 3, 1, 2), 0.5, zero)
            yield quantize(F.conv2d(image, depthwise(), padding=1, groups=20), 8, 99)
            yield quantize(F.conv2d(image, grouped(), None, 2, 1, groups=5), 8, 0)

    program = Program(convolve, make_codes(2, 9, 7, 20, dtype=U8))
    require_exact(program)
    assert set(list_stored(program, 2 * 5 * 4 * 20)) == {"u8"}


def test_activations_stay_bytes_between_layers():
    stem, left, right = make_weight(16, 3, 3, 3), make_weight(8, 16, 1, 1), make_weight(8, 16, 3, 3)
    last, bias = make_weight(16, 16, 1, 1), torch.randint(-9, 9, (16,)) / 4

    def requantize(x, scale, zero):
        return dequantize(quantize(x, scale, zero), scale, zero)

    def run(x):
        x = F.conv2d(requantize(x, 1 / 16, 127), stem(), bias, padding=1)
        x = requantize(F.max_pool2d(requantize(x.relu(), 0.25, 0), 3, 2, 1), 0.25, 0)
        parts = F.conv2d(x, left()), F.hardtanh(F.conv2d(x, right(), padding=1), 0, 96)
        y = requantize(F.pad(requantize(torch.cat(parts, 1), 4, 101), (1, 0, 1, 0)), 4, 101)
        y = F.conv2d(requantize(y[:, :, :-1, :-1], 4, 101), last(), bias)
        return quantize((y + x).relu(), 16, 3)

    program = Program(run, torch.randn(1, 3, 21, 21))
    require_exact(program)
    require_exact(program, f"--cpu={OTHER_CPU}")
    assert list_products(program) == ["i32"] * 4
    assert set(list_stored(program, 8 * 11 * 11)) == {"u8"}


@pytest.mark.parametrize("cpu", ["host", OTHER_CPU])
def test_quantizing_keeps_every_code(cpu):
    extremes = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -3e9, 3e9 + 256, -0.0])
    x = torch.cat([torch.arange(-600, 600) / 4, torch.randn(99) * 9, extremes])

    def convert(x, codes):
        yield quantize(x, 0.5, 7), quantize(x, 0.3, -3, I8), quantize(x.bfloat16(), 0.1, 0, I8)
        yield quantize(x.relu(), 0.5, 7), quantize(F.hardtanh(x, -2.1, 6), 0.07, -9, I8)
        yield quantize(x.clamp(max=-900), 1, 0), quantize(x * -2, 1, 0), x.to(U8), x.int()
        # Only the first of these is the identity.
        for scale, zero in [(0.3, 5), (0.3, 6), (0.302, 5)]:
            yield quantize(dequantize(codes, 0.3, 5).t(), scale, zero)
        yield OPS.quantize_per_tensor(dequantize(codes, 0.3, 5), 0.3, 5, 0, 127, U8)
        # The one window holds only padding.
        image = dequantize(codes[None, None, :1, :1], 0.3, 5)
        yield quantize(F.max_pool2d(image, 2, 1, 1, 2), 0.3, 5)

    require_exact(Program(convert, x, torch.arange(256).to(U8).view(16, 16)), f"--cpu={cpu}")


def quantize_whole(x):
    scale, zero = OPS.choose_qparams.tensor(x, -128, 127, 1e-7, I8)
    codes = OPS.quantize_per_tensor.tensor(x, scale, zero, -128, 127, I8)
    return OPS.dequantize_per_tensor.tensor(codes, scale, zero, -128, 127, I8)


def quantize_tokens(x):
    scales, zeros = OPS.choose_qparams_per_token_asymmetric(x, I8)
    codes = OPS.quantize_per_token(x, scales, zeros, -128, 127, I8)
    return OPS.dequantize_per_token(codes, scales, zeros, -128, 127, I8, torch.float32)


@pytest.mark.parametrize(
    ("quantizer", "stored"), [(quantize_whole, ["f32"]), (quantize_tokens, [])]
)
def test_dynamic_quantization_is_shared_and_fused(quantizer, stored):
    weights = [make_weight(24, 130) for _ in range(3)]

    def project(x):
        x = x * 3 + 1
        return [F.linear(quantizer(x), weight()) for weight in weights]

    x = torch.randn(2, 7, 130)
    program = Program(project, x)
    program.compare(rtol=1e-5, atol=1e-3)
    assert list_products(program) == ["i32"] * 3
    *floats, codes = list_stored(program, x.numel())
    assert floats == stored
    assert codes in ("i8", "u8")
    x[1, 2, 3] = math.inf
    Program(project, x, sizes="symbolic").compare(rtol=1e-5, atol=1e-3)


def test_attention_on_bytes_stays_one_kernel():
    def attend(*codes):
        q, k, v = (dequantize(each, 1 / 64, 3) for each in codes)
        weights = quantize((q @ k.mT).softmax(-1), 1 / 256, 0)
        return dequantize(weights, 1 / 256, 0) @ v

    program = Program(attend, *(make_codes(2, 20, 16) for _ in range(3)))
    require_exact(program)
    assert get_forms(program).count("attention") == 1


def test_empty_batches_and_single_terms():
    wide, single = make_weight(5, 12, zeros=(-3, 3)), make_weight(5, 1, zeros=(-3, 3))
    kernel = make_weight(4, 3, 3, 3, zeros=(-3, 3))

    def project(empty, column, images):
        yield F.linear(dequantize(empty, 0.5, 9), wide())
        yield F.linear(dequantize(column, 0.5, 9), single())
        yield F.conv2d(dequantize(images, 0.5, 9), kernel(), padding=1)

    inputs = [make_codes(*sizes) for sizes in [(0, 12), (7, 1), (0, 3, 4, 4)]]
    for sizes in "static", "unknown":
        require_exact(Program(project, *inputs, sizes=sizes))


@pytest.mark.filterwarnings("ignore")
def test_a_model_from_pt2e():
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(72, 5)).eval(), torch.randn(2, 3, 7, 7)
    config = x86.get_default_x86_inductor_quantization_config()
    quantizer = x86.X86InductorQuantizer().set_global(config)
    with torch.no_grad():
        model = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
        model(x)
        model = convert_pt2e(model)
        torch.testing.assert_close(rushlight.compile(model, (x,))(x), model(x))
        live = torch.compile(model, backend="rushlight", options={"fallback": False})
        torch.testing.assert_close(live(x), model(x))
    assert list_products(SimpleNamespace(text=rushlight.export(model, (x,)))) == ["i32"] * 2
