"""Has nvcc compile expressions, and compares what the simulator makes of them with NumPy."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from simulator_host import Module, compile_with_nvcc, in_context  # noqa: F401

TYPES = {f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
INTEGERS = list(TYPES)
TYPES |= {"half": "float16", "nv_bfloat16": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}
TYPES |= {"half2": TYPES["half"], "nv_bfloat162": TYPES["nv_bfloat16"]}
COUNT = 256
CASES = []
load = functools.cache(Module)


def case(source, expression, reference, result=None, ulps=0, domain=None):
    """The reference takes arrays `a`, `b` and `c`. `domain` is a range to draw them from."""
    values = len(CASES), source, result or source, expression, reference, ulps, domain
    CASES.append(pytest.param(*values, id=f"{source}: {expression}"))


def exactly(function, result):
    """Applies a function of Python's integers, and wraps its result."""
    return lambda *arrays: np.array(
        [function(*row) % 2**64 for row in zip(*(each.tolist() for each in arrays), strict=True)],
        np.uint64,
    ).astype(TYPES[result])


def round_fraction(exact, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    whole = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}[mode](exact / unit)
    sign = -1 if exact < 0 else 1
    if abs(whole * unit) <= Fraction(float(info.max)):
        return math.copysign(whole * unit, sign)
    return sign * (math.inf if mode in ("rn", "rd" if exact < 0 else "ru") else float(info.max))


def rounded(function, result, mode):
    """Applies a function of fractions, and rounds once."""

    def apply(row):
        # This has the right zeros, infinities and NaNs, as nothing overflows.
        estimate = function(*map(np.longdouble, row))
        if not np.isfinite(estimate):
            return float(estimate)
        if exact := function(*(Fraction(x if math.isfinite(x) else 0) for x in row)):
            return round_fraction(exact, TYPES[result], mode)
        # Terms that cancel make a negative zero when they are rounded down.
        return -(-row[0] - row[1]) if mode == "rd" and function is add else float(estimate)

    def reference(*arrays):
        lists = [(x if x.dtype.kind in "iu" else x.astype(float)).tolist() for x in arrays]
        return [apply(row) for row in zip(*lists, strict=True)]

    return reference


def add(a, b, c):
    return a + b


def divide(a, b):
    return int(Fraction(a, b))


def permute(a, b, c):
    pool = (b << 32 | a).to_bytes(8, "little")
    return int.from_bytes([pool[c >> 4 * index & 7] for index in range(4)], "little")


def dot(a, b, c, dtype):
    return c + (a.view(dtype).astype(c.dtype) * b.view(dtype)).reshape(-1, 4).sum(1, c.dtype)


for name in INTEGERS:
    for expression, function in {
        "uint64_t(a) * b + c": lambda a, b, c: a * b + c,
        "a / (b & ~3 | 2)": lambda a, b, c: divide(a, b & ~3 | 2),
        "a % (b & ~3 | 2)": lambda a, b, c: a - divide(a, b & ~3 | 2) * (b & ~3 | 2),
        "a / 7": lambda a, b, c: divide(a, 7),
        "a >> (b & 7) ^ ~c": lambda a, b, c: a >> (b & 7) ^ ~c,
        "a <= b ? uint64_t(a) << (c & 63) : b": lambda a, b, c: a << (c & 63) if a <= b else b,
        "min(a, max(b, c))": lambda a, b, c: min(a, max(b, c)),
    }.items():
        case(name, expression, exactly(function, name))
    case(name, "a", lambda a, b, c: a.astype("int64"), "int64_t")
    case(name, "a", lambda a, b, c: a.astype("f4"), "float")
    case(name, "a", lambda a, b, c: a.astype("f8"), "double")

for name, expression, function in [
    ("int32_t", "__mulhi(a, b)", lambda a, b, c: a * b >> 32),
    ("uint32_t", "__umulhi(a, b)", lambda a, b, c: a * b >> 32),
    ("int64_t", "__mul64hi(a, b)", lambda a, b, c: a * b >> 64),
    ("uint64_t", "__umul64hi(a, b)", lambda a, b, c: a * b >> 64),
    ("uint64_t", "(__uint128_t(a) << 64 | b) - c >> 64", lambda a, b, c: (a << 64 | b) - c >> 64),
    ("uint64_t", "(__uint128_t(a) << 64 | b) + c >> 64", lambda a, b, c: (a << 64 | b) + c >> 64),
    (
        "int32_t",
        "abs(a >> 1) - __sad(a >> 2, b >> 2, 0)",
        lambda a, b, c: abs(a >> 1) - abs((a >> 2) - (b >> 2)),
    ),
    ("uint32_t", "__umul24(a, b)", lambda a, b, c: (a % 2**24) * (b % 2**24)),
    (
        "uint32_t",
        "__popc(a) + 64 * __clz(b)",
        lambda a, b, c: a.bit_count() + 64 * (32 - b.bit_length()),
    ),
    (
        "uint64_t",
        "__popcll(a) + 99 * __clzll(b)",
        lambda a, b, c: a.bit_count() + 99 * (64 - b.bit_length()),
    ),
    ("int64_t", "__ffsll(a)", lambda a, b, c: (a & -a).bit_length()),
    ("uint32_t", "__brev(a)", lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    ("uint32_t", "__byte_perm(a, b, c & 0x7777)", permute),
    ("uint32_t", "__funnelshift_l(a, b, c)", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    (
        "uint32_t",
        "__funnelshift_rc(a, b, c & 63)",
        lambda a, b, c: (b << 32 | a) >> min(c & 63, 32),
    ),
    ("uint32_t", "a >> 5 & 0x3ff", lambda a, b, c: a >> 5 & 0x3FF),
    ("int32_t", "int(unsigned(a) << 9) >> 20", lambda a, b, c: (a >> 11 & 0xFFF ^ 0x800) - 0x800),
    ("uint32_t", "a & ~0xff0 | b << 4 & 0xff0", lambda a, b, c: a & ~0xFF0 | b << 4 & 0xFF0),
]:
    case(name, expression, exactly(function, name))
case("int32_t", "__dp4a(a, b, c)", functools.partial(dot, dtype="int8"))
case("uint32_t", "__dp4a(a, b, c)", functools.partial(dot, dtype="uint8"))
case("int32_t", "int64_t(a) * b", lambda a, b, c: a.astype("int64") * b, "int64_t")

for mode, to_whole in {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}.items():
    for name, letter in [("float", "f"), ("double", "d")]:
        case(name, f"__{letter}add_{mode}(a, b)", rounded(add, name, mode))
        case(name, f"__{letter}mul_{mode}(a, b)", rounded(lambda a, b, c: a * b, name, mode))
        divided = rounded(lambda a, b, c: a / b, name, mode)
        case(name, f"__{letter}div_{mode}(a, b)", divided, domain=(-9, 9))
        fused = rounded(lambda a, b, c: a * b + c, name, mode)
        case(name, f"__fma{'f' * (name == 'float')}_{mode}(a, b, c)", fused, domain=(-9, 9))
        case(
            name,
            f"a == a ? __{name}2int_{mode}(a) : 0",
            lambda a, b, c, to_whole=to_whole: (
                np.nan_to_num(to_whole(a.astype(float))).clip(-(2**31), 2**31 - 1).astype("int32")
            ),
            "int32_t",
        )
    for source, function, result in [
        ("float", "float2half", "half"),
        ("float", "float2bfloat16", "nv_bfloat16"),
        ("double", "double2float", "float"),
        ("int32_t", "int2half", "half"),
        ("int64_t", "ll2float", "float"),
        ("uint64_t", "ull2double", "double"),
    ]:
        case(source, f"__{function}_{mode}(a)", rounded(lambda a, b, c: a, result, mode), result)

for name in ("float", "double"):
    for expression, function in {
        "sqrt(a)": lambda a, b, c: np.sqrt(a),
        "1 / a": lambda a, b, c: 1 / a,
        "copysign(a, b == b ? -b : 1)": lambda a, b, c: np.copysign(a, np.where(b == b, -b, 1)),
        "fmin(a, fmax(b, c)) + 1": lambda a, b, c: np.fmin(a, np.fmax(b, c)) + 1,
        "floor(a) - rint(b)": lambda a, b, c: np.floor(a) - np.rint(b),
        "fmod(a, b)": lambda a, b, c: np.fmod(a, b),
        "a < b ? a : !(a >= c) ? b : c": lambda a, b, c: np.where(a < b, a, np.where(a >= c, c, b)),
    }.items():
        case(name, expression, function)
    # These call NVIDIA's own library, with its tables and slow paths.
    for function, ulps in {"exp": 3, "log": 2, "sin": 2, "tanh": 3, "cbrt": 2}.items():
        compute = getattr(np, function)
        case(
            name, f"{function}(a)", lambda a, b, c, f=compute: f(a.astype(np.longdouble)), ulps=ulps
        )
    case(name, "pow(a, b)", lambda a, b, c: a.astype(np.longdouble) ** b, ulps=4, domain=(0, 9))
case("float", "__saturatef(a)", lambda a, b, c: np.where(a > 0, np.minimum(a, 1), 0))
case("double", "__double2half(a)", lambda a, b, c: a.astype("float16"), "half")
case(
    "float",
    "__double2ull_rz(fabs(a) < 1e19 ? a : 1)",
    lambda a, b, c: np.where(abs(a) < 1e19, a, 1).clip(0).astype("uint64"),
    "uint64_t",
)

for name in ("half", "nv_bfloat16"):
    case(name, "float(a)", lambda a, b, c: a.astype("f4"), "float")
    case(name, "(a < b) + 2 * (a != c)", lambda a, b, c: (a < b) + 2 * (a != c), "int32_t")
    for each, two in [(name, ""), (name + "2", "2")]:
        case(each, f"__hadd{two}(a, b)", rounded(add, name, "rn"))
        case(each, f"__hmul{two}(a, b)", rounded(lambda a, b, c: a * b, name, "rn"))
        case(
            each,
            f"__hfma{two}(a, b, c)",
            rounded(lambda a, b, c: a * b + c, name, "rn"),
            domain=(-9, 9),
        )
        case(
            each,
            f"__hfma{two}_relu(a, b, c)",
            rounded(lambda a, b, c: max(a * b + c, 0), name, "rn"),
            domain=(-9, 9),
        )
        case(
            each,
            f"__hmax{two}_nan(__habs{two}(a), __habs{two}(b))",
            lambda a, b, c: np.maximum(abs(a), abs(b)),
        )
        case(
            each,
            f"__hneg{two}(__hmin{two}(__habs{two}(a), __habs{two}(b)))",
            lambda a, b, c: -np.fmin(abs(a), abs(b)),
        )
case("half2", "__hle2(a, b)", lambda a, b, c: a <= b)
case("half2", "__lowhigh2highlow(a)", lambda a, b, c: a.reshape(-1, 2)[:, ::-1].ravel())
for name, function in [("half2", "half2"), ("nv_bfloat162", "bfloat162")]:
    case(
        "float", f"__floats2{function}_rn(a, b)", lambda a, b, c: np.stack([a, b], 1).ravel(), name
    )


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    lines = ["#include <cstdint>", "#include <cuda_bf16.h>", "#include <cuda_fp16.h>"]
    for index, source, result, expression, *_ in (each.values for each in CASES):
        lines.append(
            f'extern "C" __global__ void k{index}({source} *as, {source} *bs, {source} *cs, '
            f"{result} *out) {{ int i = threadIdx.x; [[maybe_unused]] auto a = as[i], b = bs[i], "
            f"c = cs[i]; out[i] = {expression}; }}"
        )
    path = tmp_path_factory.mktemp("nvcc") / "arithmetic.cu"
    path.write_text("\n".join(lines))
    return compile_with_nvcc(path)


def draw(random, name, domain):
    """Unless there is a domain: arbitrary bits, everyday values, and the edges of the type."""
    dtype, count = np.dtype(TYPES[name]), COUNT * (2 if name.endswith("2") else 1)
    if domain:
        return random.uniform(*domain, count).astype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = np.array([0, 1, info.min, info.max, info.max - 1], dtype)
        everyday = random.integers(-99, 99, count).astype(dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        edges = [0, 0.5, 1, 2.5, 1 + 2**-8, 1 + 2**-11, 65520, 2**31, math.inf, math.nan]
        edges = np.array([*edges, info.max, info.tiny, info.smallest_subnormal], dtype)
        edges, everyday = np.append(edges, -edges), random.normal(0, 9, count).astype(dtype)
    kinds = [np.frombuffer(random.bytes(count * dtype.itemsize), dtype), everyday]
    return np.choose(random.integers(0, 3, count), [*kinds, random.choice(edges, count)])


@pytest.mark.parametrize(
    ("index", "source", "result", "expression", "reference", "ulps", "domain"), CASES
)
@np.errstate(all="ignore")
def test_expression(ptx, index, source, result, expression, reference, ulps, domain):
    random = np.random.default_rng(index)
    operands = [draw(random, source, domain) for _ in range(3)]
    expected = np.asarray(reference(*operands)).astype(TYPES[result])
    actual = load(ptx).run(f"k{index}", *operands, np.zeros_like(expected), block=COUNT)[-1]
    if result not in INTEGERS:
        isnan = expected != expected
        np.testing.assert_array_equal(actual != actual, isnan)
        actual, expected = (each[~isnan].view(f"i{each.itemsize}") for each in (actual, expected))
    distances = abs(actual.astype(object) - expected.astype(object))
    assert distances.max() <= ulps, (actual[distances > ulps], expected[distances > ulps])
