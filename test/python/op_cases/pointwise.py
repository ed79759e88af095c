# ruff: noqa: SIM905
import itertools

import torch
from harness import op

from . import FLOATS, SPECIAL, bools, case, given, integers, normal, special

FLOAT_FUNCTIONS = """reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos
    atan sinh cosh tanh erf sigmoid""".split()
NUMBER_FUNCTIONS = """abs neg sign square floor ceil trunc round isnan isinf isfinite isneginf
    isposinf nan_to_num relu relu6 logical_not conj_physical""".split()
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
INTEGERS = (torch.int64, torch.uint8, torch.int8, torch.int32)


@case(FLOATS)
def unary_floats(dtype):
    x = special(dtype)
    for name in [*FLOAT_FUNCTIONS, *NUMBER_FUNCTIONS, "frac"]:
        yield op(name, x)
    yield op("nan_to_num", x, 1.0, 2.0, -3.0)


@case(INTEGERS[:2])
def unary_integers(dtype):
    x = integers(0 if dtype == torch.uint8 else -20, 20, 19, dtype=dtype)
    for name in [*NUMBER_FUNCTIONS, "reciprocal", "rsqrt", "log10", "sigmoid", "bitwise_not"]:
        yield op(name, x)


@case(FLOATS[:3])
def activations(dtype):
    x, grad = special(dtype), normal(37, dtype=dtype)
    finite = x[3:]
    for name in ["silu", "mish", "hardsigmoid", "hardswish", "log_sigmoid", "elu", "softplus"]:
        yield op(name, x)
    yield op("threshold", x, 0.5, 7), op("threshold_backward", grad, x, 0.5)
    yield op("hardtanh", x, -0.5, 2), op("hardtanh_backward", grad[1:], x[1:], -0.5, 2)
    yield op("leaky_relu", x, 0.13), op("leaky_relu_backward", grad, x, 0.13, False)
    yield op("elu", x, 1.5, 1.25, 0.5), op("softplus", x, 2, 3)
    yield op("elu_backward", grad[1:], 1.5, 1.25, 0.5, False, x[1:])
    yield op("elu_backward", grad[1:], 1.5, 1.25, 0.5, True, x[1:])
    yield op("softplus_backward", grad, x, 2, 3), op("silu_backward", grad, x)
    yield op("sigmoid_backward", grad, x.sigmoid()), op("tanh_backward", grad, x.tanh())
    for approximate in ["none", "tanh"]:
        yield op("gelu", finite, approximate=approximate)
        yield op("gelu_backward", grad[3:], finite, approximate=approximate)
    yield op("glu", finite, 0)


@case(FLOATS)
def binary_floats(dtype):
    x, y = given([[value] for value in [*SPECIAL, 7.3]], dtype), given([*SPECIAL, 0.1], dtype)
    for name in ["add", "sub", "rsub", "mul", "div", "fmod", "remainder", *COMPARISONS]:
        yield op(f"{name}.Tensor", x, y), op(f"{name}.Scalar", x, 0.1)
    for name in ["minimum", "maximum", "min.other", "max.other", "atan2", "pow.Tensor_Tensor"]:
        yield op(name, x, y)
    for exponent in [0, 1, 2, 3, -1, -2, 1.7]:
        yield op("pow.Tensor_Scalar", y, exponent)
    yield op("pow.Tensor_Scalar", y[3:], 0.5), op("pow.Tensor_Scalar", y[3:], -0.5)
    yield op("pow.Scalar", 1.7, y)
    yield op("clamp", x, -1, 0.7), op("clamp", x, None, 0.7), op("clamp.Tensor", x, y, None)
    yield op("clamp_min", x, 0.2), op("clamp_max", x, 0.2)
    yield op("clamp_min.Tensor", x, y), op("clamp_max.Tensor", x, y)


@case((torch.float32, torch.float64))
def rounded_division(dtype):
    x, y = given([[value] for value in [*SPECIAL, 7.5]], dtype), given([*SPECIAL, 0.1], dtype)
    for mode in [None, "trunc", "floor"]:
        yield op("div.Tensor_mode", x, y, rounding_mode=mode)
        yield op("div.Scalar_mode", x, 0.1, rounding_mode=mode)
    yield op("floor_divide", x, y), op("floor_divide.Scalar", x, -2)


@case(FLOATS[1:3], rtol=0, atol=0)
def half_precision_rounds_scalars_as_pytorch_does(dtype):
    x, number = normal(512, dtype=dtype), 0.1234567
    yield x + number, x - number, torch.rsub(x, number), x * number, x / number
    yield x // number, x % number, x == number, x * given(number), given(number) * x
    yield torch.div(x, number, rounding_mode="trunc"), torch.nn.functional.leaky_relu(x, number)


@case((torch.float32, torch.bfloat16))
def scaled_arithmetic(dtype):
    x, y, z = (normal(3, 7, dtype=dtype) for _ in range(3))
    yield op("add.Tensor", x, y, alpha=2), op("sub.Tensor", x, y, alpha=-0.5)
    yield op("add.Scalar", x, 3, 2), op("rsub.Scalar", x, 3, 2)
    yield op("addcmul", x, y, z, value=0.25), op("addcdiv", x, y, z, value=0.25)
    yield op("lerp.Tensor", x, y, z), op("lerp.Scalar", x, y, 0.75)


@case(INTEGERS)
def binary_integers(dtype):
    limits = torch.iinfo(dtype)
    values = [1, 2, 7, 100, limits.max] + ([-1, -3, limits.min + 1] if limits.min else [])
    x, y = given([[value] for value in [0, *values]], dtype), given(values, dtype)
    bitwise = ["bitwise_and", "bitwise_or", "bitwise_xor", "__and__", "__or__"]
    for name in ["add", "sub", "mul", "div", "fmod", "remainder", "lt", "ge", *bitwise]:
        yield op(f"{name}.Tensor", x, y), op(f"{name}.Scalar", x, 3)
    yield op("__xor__.Tensor", x, y), op("floor_divide", x, y), op("maximum", x, y)
    yield op("div.Tensor_mode", x, y, rounding_mode="trunc")
    for side in ["left", "right"]:
        yield op(f"bitwise_{side}_shift.Tensor", x, y), op(f"__{side[0]}shift__.Scalar", x, 2)
        yield op(f"bitwise_{side}_shift.Tensor_Scalar", x, 3)
    yield op("pow.Tensor_Scalar", x, 5), op("pow.Tensor_Tensor", x, y), op("clamp", x, 1.5, 50)
    # Bounds beyond the dtype do not wrap.
    yield (
        op("clamp", x, -(2**40), 50),
        op("clamp_min", x, -(2**40) + 9),
        op("clamp_max", x, 2**40 + 1),
    )
    yield op("hardtanh", x, -129, 257)


@case()
def logic():
    a, b, x = bools(5, 1), bools(7), special()[:7]
    for name in ["logical_and", "logical_or", "logical_xor"]:
        yield op(name, a, b), op(name, x, a)
    yield a + b, a * b, a & b, a ^ b, ~a, a < b, a == b, a.sign(), a * 2.5, a / b
    yield op("where.self", a, x, b), op("where.Scalar", a, 1, 2.5)
    yield op("where.ScalarSelf", b, -1, x), op("where.ScalarOther", b, x, -torch.inf)
    yield op("masked_fill.Scalar", x, a, 3), op("masked_fill.Tensor", x, b, given(2))


@case()
def promotion():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.float16, torch.bfloat16, torch.float64]
    vectors = [given([1, 0, 100], dtype) for dtype in dtypes]
    scalars = [given(3, dtype) for dtype in [torch.int64, torch.float16, torch.float64]]
    for x, y in itertools.combinations([*vectors, *scalars], 2):
        yield x + y
    for x in [vectors[0], vectors[1], vectors[3], scalars[0]]:
        yield x * True, x * 3, x * 0.5


@case()
def conversions():
    x = given([0.0, -0.0, 0.9, 1.5, 2.5, 100.7, 1e-8, 0.333333])
    for dtype in [torch.bool, *INTEGERS, torch.int16, *FLOATS, torch.complex64]:
        yield x.to(dtype), x.to(dtype).to(torch.float32)
    yield given([-1, 256, 2**40 + 5]).to(torch.uint8), given([2**53 + 1, 70000]).to(torch.float16)
    half = op("_to_copy", x, dtype=torch.float16)
    yield op("to.device", x, torch.device("cpu"), torch.int32), op("to.other", x, half)
    yield op("to.dtype_layout", x, dtype=torch.float64), op("type_as", x, half)
    yield op("to.prim_Device", x, torch.device("cpu"), 4)
    yield op("prims::convert_element_type", x, torch.bfloat16)
    for name in ["alias", "cpu", "detach", "detach_", "lift_fresh", "lift_fresh_copy", "zero"]:
        yield op(name, x)
    yield op("copy", x, given([3])), op("fill.Scalar", x, 2), op("fill.Tensor", x, given(7))


@case()
def complex_numbers():
    z, w = normal(3, 5, dtype=torch.complex64), normal(5, dtype=torch.complex64)
    x, y = normal(3, 5), normal(3, 5)
    yield z + w, z - x, z * w, z * x, z / w, 1 / z, -z, z.abs(), z == z, z * 2, z**2
    yield op("complex", x, y), op("polar", x, y), op("conj_physical", z), op("isinf", z)
    yield z.sum(1), z.mean(), z @ w, torch.where(x > 0, z, w), z.exp()
    yield op("real", z), op("imag", z), op("view_as_real", z.t())
    pairs = normal(3, 5, 2, dtype=torch.float16)
    yield op("view_as_complex", pairs).to(torch.complex64) * w
