"""Programs of linalg, tensor, scf, arith, math and IREE's ops, compared with NumPy."""

import operator
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ELEMENTS = {"bool": "i1", "int8": "i8", "int32": "i32", "int64": "i64"}
ELEMENTS |= {"float16": "f16", "float32": "f32", "float64": "f64"}


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype.name]}>"


def normal(*sizes, dtype=np.float32):
    return np.random.default_rng(sizes).standard_normal(sizes).astype(dtype)


def affine(loops, *results):
    return ", ".join(f"affine_map<({loops}) -> ({result})>" for result in results)


@pytest.fixture(params=[[], ["-O0"]], ids=["optimized", "O0"])
def run(request, rushlight):
    """Runs a body that takes %a, %b, ... of types !a, !b, ... and computes %r, of type !r."""

    def call(body, inputs, like, status=0):
        types = dict(zip("abcde", map(type_of, inputs), strict=False))
        aliases = "".join(f"!{name} = {text}\n" for name, text in types.items())
        arguments = ", ".join(f"%{name}: !{name}" for name in types)
        Path("kernel.mlir").write_text(
            f"{aliases}!r = {type_of(like)}\n"
            f"func.func @kernel({arguments}) -> !r {{\n{body}\nreturn %r : !r\n}}\n"
        )
        save_file({str(i): value.copy() for i, value in enumerate(inputs)}, "in.safetensors")
        files = ["--input=@in.safetensors", "--output=@out.safetensors"]
        done = rushlight("run", "kernel.mlir", *files, *request.param, status=status)
        return done.stderr if status else load_file("out.safetensors")["0"]

    return call


@pytest.fixture
def check(run):
    def compare(body, inputs, expected):
        actual = run(body, inputs, expected)
        if expected.dtype.kind != "f":
            return np.testing.assert_array_equal(actual, expected, strict=True)
        tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
        return np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)

    return compare


def stack(lines, result_type):
    """A body that concatenates the results of several ops."""
    values = [f"%v{i}" for i in range(len(lines))]
    body = "".join(f"{value} = {line}\n" for value, line in zip(values, lines, strict=True))
    types = ", ".join([result_type] * len(lines))
    return f"{body}%r = tensor.concat dim(0) {', '.join(values)} : ({types}) -> !r"


def integer_pairs(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([least, least + 1, -7, -2, 1, 2, 7, most], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def unsigned(array):
    return array.view(f"u{array.itemsize}")


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_ops_take_their_sign_from_the_op(check, dtype):
    a, b = integer_pairs(dtype)
    ua, ub = unsigned(a), unsigned(b)
    cases = {
        "addi": a + b,
        "muli": a * b,
        "remsi": np.fmod(a, b),
        "floordivsi": a // b,
        "ceildivsi": a // b + (a % b != 0),
        "maxsi": np.maximum(a, b),
        "divui": ua // ub,
        "remui": ua % ub,
        "ceildivui": ua // ub + (ua % ub != 0),
        "minui": np.minimum(ua, ub),
        "xori": a ^ b,
    }
    body = stack([f"arith.{name} %a, %b : !a" for name in cases], "!a")
    check(body, [a, b], np.concatenate([result.view(dtype) for result in cases.values()]))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_shifts(check, dtype):
    a = integer_pairs(dtype)[0]
    b = (np.arange(a.size) // 8).astype(dtype)
    body = stack([f"arith.{name} %a, %b : !a" for name in ["shli", "shrsi", "shrui"]], "!a")
    check(body, [a, b], np.concatenate([a << b, a >> b, (unsigned(a) >> unsigned(b)).view(dtype)]))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_comparisons(check, dtype):
    a, b = integer_pairs(dtype)
    cases = {"eq": a == b, "ne": a != b}
    for name in ["lt", "le", "gt", "ge"]:
        cases["s" + name] = getattr(operator, name)(a, b)
        cases["u" + name] = getattr(operator, name)(unsigned(a), unsigned(b))
    body = stack([f"arith.cmpi {name}, %a, %b : !a" for name in cases], type_of(a == b))
    check(body, [a, b], np.concatenate(list(cases.values())))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_to_floats(check, dtype):
    a = integer_pairs(dtype)[0]
    floats = type_of(a.astype(np.float32))
    body = stack([f"arith.{name} %a : !a to {floats}" for name in ["sitofp", "uitofp"]], floats)
    check(body, [a], np.concatenate([a.astype(np.float32), unsigned(a).astype(np.float32)]))


def test_float_comparisons_with_nan(check):
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.float32([-1, 2, np.nan])] * 2))
    unordered = np.isnan(a) | np.isnan(b)
    cases = {"ord": ~unordered, "uno": unordered}
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        cases["o" + name] = getattr(operator, name)(a, b) & ~unordered
        cases["u" + name] = getattr(operator, name)(a, b) | unordered
    body = stack([f"arith.cmpf {name}, %a, %b : !a" for name in cases], type_of(unordered))
    check(body, [a, b], np.concatenate(list(cases.values())))


def test_float_functions(check):
    a, b = np.float32([0.5, 1.5, 2.5, np.nan, 9]), np.float32([1, np.nan, -2.5, 3, np.inf])
    cases = {
        "arith.maxnumf %a, %b": np.fmax(a, b),
        "arith.minimumf %a, %b": np.minimum(a, b),
        "math.round %b": np.float32([1, np.nan, -3, 3, np.inf]),
        "math.roundeven %a": np.round(a),
        "math.rsqrt %a": 1 / np.sqrt(a),
        "math.exp2 %a": np.exp2(a),
        "math.log10 %a": np.log10(a),
        "math.fma %a, %a, %b": a * a + b,
    }
    body = stack([f"{text} : !a" for text in cases], "!a")
    check(body, [a, b], np.concatenate(list(cases.values())))


def test_rotation_of_pairs_by_index_and_extract(check):
    x, angles = normal(3, 2, 8), normal(3, 8)
    partner = x.reshape(3, 2, 4, 2)[..., ::-1].reshape(x.shape) * np.float32([-1, 1] * 4)
    body = f"""
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %r = linalg.generic {{indexing_maps = [{affine("p, h, d", "p, d", "p, h, d")}],
          iterator_types = ["parallel", "parallel", "parallel"]}} ins(%b : !b) outs(%a : !a) {{
      ^bb0(%angle: f32, %own: f32):
        %p = linalg.index 0 : index
        %h = linalg.index 1 : index
        %d = linalg.index 2 : index
        %other = arith.xori %d, %c1 : index
        %partner = tensor.extract %a[%p, %h, %other] : !a
        %parity = arith.remui %d, %c2 : index
        %odd = arith.cmpi eq, %parity, %c1 : index
        %negated = arith.negf %partner : f32
        %signed = arith.select %odd, %partner, %negated : f32
        %cos = math.cos %angle : f32
        %sin = math.sin %angle : f32
        %turn = arith.mulf %signed, %sin : f32
        %result = math.fma %own, %cos, %turn : f32
        linalg.yield %result : f32
      }} -> !r"""
    check(body, [x, angles], x * np.cos(angles)[:, None] + partner * np.sin(angles)[:, None])


def test_contraction_with_batch_and_permuted_axes(check):
    a, b, c = normal(3, 2, 5, 4, dtype=np.float16), normal(4, 7, 2, 3), normal(7, 5, 2)
    maps = affine("m, g, b, n, k", "g, b, m, k", "k, n, b, g", "n, m, b")
    body = f"""
      %r = linalg.generic {{indexing_maps = [{maps}],
          iterator_types = ["parallel", "reduction", "parallel", "parallel", "reduction"]}}
          ins(%a, %b : !a, !b) outs(%c : !c) {{
      ^bb0(%x: f16, %y: f32, %sum: f32):
        %wide = arith.extf %x : f16 to f32
        %product = arith.mulf %wide, %y : f32
        %next = arith.addf %product, %sum : f32
        linalg.yield %next : f32
      }} -> !r"""
    check(body, [a, b, c], np.einsum("gbmk,knbg->nmb", a, b) + c)


def test_integer_matmul_widens_with_sign(check):
    a, b = (normal(5, 9) * 40).astype(np.int8), (normal(9, 3) * 40).astype(np.int8)
    c = np.ones((5, 3), np.int32)
    body = "%r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !r"
    check(body, [a, b, c], a.astype(np.int32) @ b.astype(np.int32) + c)


def test_four_bit_weights_are_unpacked_low_half_first(check):
    packed = np.int8([[0x21, -0x71], [0x7F, -0x10]])
    nibbles = np.stack([packed & 15, (packed >> 4) & 15], -1).reshape(2, 4).astype(np.int32)
    wide = "tensor<2x4xi32>"
    body = "%n = flow.tensor.bitcast %a : !a -> tensor<2x4xi4>\n"
    body += stack([f"arith.{op} %n : tensor<2x4xi4> to {wide}" for op in ["extui", "extsi"]], wide)
    check(body, [packed], np.concatenate([nibbles, (nibbles ^ 8) - 8]))


def test_strided_dilated_convolution(check):
    x, weights, start = normal(2, 3, 9, 8), normal(4, 3, 3, 2), normal(2, 4, 4, 6)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    body = """%r = linalg.conv_2d_nchw_fchw
        {strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}
        ins(%a, %b : !a, !b) outs(%c : !c) -> !r"""
    check(body, [x, weights, start], np.einsum("nchwij,fcij->nfhw", windows, weights) + start)


def test_max_pooling(check):
    x, start = normal(1, 2, 4, 6), normal(1, 2, 2, 3)
    body = """%window = tensor.empty() : tensor<2x2xf32>
      %r = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
        ins(%a, %window : !a, tensor<2x2xf32>) outs(%b : !b) -> !r"""
    check(body, [x, start], np.maximum(x.reshape(1, 2, 2, 2, 3, 2).max((3, 5)), start))


def test_reduction_that_ignores_nan(check):
    x = np.float32([[1, np.nan, 3], [np.nan, np.nan, np.nan]])
    body = "%r = linalg.reduce {arith.maxnumf} ins(%a : !a) outs(%b : !b) dimensions = [1]"
    check(body, [x, np.float32([-5, -6])], np.float32([3, -6]))


def test_transpose_and_pad(check):
    x = normal(2, 3, 4)
    body = """%empty = tensor.empty() : tensor<4x2x3xf32>
      %t = linalg.transpose ins(%a : !a) outs(%empty : tensor<4x2x3xf32>) permutation = [2, 0, 1]
      %fill = arith.constant 7.0 : f32
      %r = tensor.pad %t low[0, 1, 0] high[0, 0, 2] {
      ^bb0(%i: index, %j: index, %k: index):
        tensor.yield %fill : f32
      } : tensor<4x2x3xf32> to !r"""
    check(body, [x], np.pad(x.transpose(2, 0, 1), [(0, 0), (1, 0), (0, 2)], constant_values=7))


READ_OFFSET = """%raw = tensor.extract %b[] : !b
  %offset = arith.index_cast %raw : i64 to index
"""
EXTRACT = READ_OFFSET + "%r = tensor.extract_slice %a[1, %offset, 1] [2, 1, 2] [1, 1, 2] : !a to !r"


def test_slice_at_an_offset_from_data(check):
    x = normal(3, 5, 4)
    check(EXTRACT, [x, np.array(3)], x[1:, 3, 1::2])


def test_offset_out_of_range_is_an_error(run):
    x = normal(3, 5, 4)
    message = run(EXTRACT, [x, np.array(5)], x[1:, 3, 1::2], status=1)
    assert "tensor.extract_slice: a dimension of size 5 has no index 5" in message


def test_update_at_an_offset_from_data(check):
    x, part = normal(5, 4), normal(2, 3)
    expected = x.copy()
    expected[2:4, 1:] = part
    body = READ_OFFSET + "%one = arith.constant 1 : index\n"
    body += "%r = flow.tensor.update %c, %a[%offset, %one] : !c -> %a as !a"
    check(body, [x, np.array(2), part], expected)


def test_gather_by_two_dimensions(check):
    x, indices = normal(4, 5, 3), np.int32([[4, 0], [1, 3]])
    body = """%empty = tensor.empty() : !r
      %r = iree_linalg_ext.gather dimension_map = [1, 0]
        ins(%a, %b : !a, !b) outs(%empty : !r) -> !r"""
    check(body, [x, indices], x[indices[:, 1], indices[:, 0]])


def test_attention_with_shared_keys_a_mask_and_edited_scores(check):
    q, k, v, mask = normal(2, 3, 5, 8), normal(2, 6, 8), normal(2, 4, 6), np.tri(5, 6, dtype=bool)
    weights = np.exp(np.tanh(np.einsum("hgmk,hjk->hgmj", q, k) * 0.25)) * mask
    maps = affine("h, g, m, n, k, j", "h, g, m, k", "h, j, k", "h, n, j", "", "m, j", "m, h, g, n")
    body = f"""%scale = arith.constant 0.25 : f32
      %empty = tensor.empty() : !r
      %r = iree_linalg_ext.attention {{indexing_maps = [{maps}]}}
          ins(%a, %b, %c, %scale, %d : !a, !b, !c, f32, !d) outs(%empty : !r) {{
      ^bb0(%score: f32):
        %capped = math.tanh %score : f32
        iree_linalg_ext.yield %capped : f32
      }} -> !r"""
    expected = np.einsum("hgmj,hnj->mhgn", weights / weights.sum(-1, keepdims=True), v)
    check(body, [q, k, v, mask], expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_unsigned_reductions(check, dtype):
    a, start = np.array([[-1, 5, -100], [3, 9, 4]], dtype), np.array([7, 7], dtype)
    lines = [
        f"linalg.reduce {{arith.{name}}} ins(%a : !a) outs(%b : !b) dimensions = [1]"
        for name in ["maxui", "minui"]
    ]
    check(stack(lines, "!b"), [a, start], np.array([-1, 9, 5, 3], dtype))


def test_a_while_loop_with_a_branch_carries_every_bit(check):
    """The first region gives other values than it takes, and the hash passes 2^63."""
    body = """%zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %factor = arith.constant 6364136223846793005 : i64
      %limit = tensor.extract %a[] : !a
      %last:2 = scf.while (%n = %zero, %hash = %one) : (i64, i64) -> (i64, i64) {
        %next = arith.addi %n, %one : i64
        %more = arith.cmpi sle, %next, %limit : i64
        scf.condition(%more) %hash, %next : i64, i64
      } do {
      ^bb0(%hash: i64, %n: i64):
        %negative = arith.cmpi slt, %hash, %zero : i64
        %mixed = scf.if %negative -> i64 {
          %sum = arith.addi %hash, %n : i64
          scf.yield %sum : i64
        } else {
          scf.yield %hash : i64
        }
        %product = arith.muli %mixed, %factor : i64
        scf.yield %n, %product : i64, i64
      }
      %r = tensor.from_elements %last#0, %last#1 : !r"""
    value = np.int64([1])
    for n in range(1, 10):
        value = (value + n * (value < 0)) * 6364136223846793005
    check(body, [np.array(9)], np.append(value, 10))


def write_rows(combine, stride=1):
    """For every other `i`, combines two elements of row `i` of %b into row `%c[i]` of %a."""
    return f"""%first = arith.constant 1 : index
      %two = arith.constant 2 : index
      %axis = arith.constant 0 : index
      %count = tensor.dim %c, %axis : !c
      %r = scf.for %i = %first to %count step %two iter_args(%all = %a) -> !r {{
        %raw = tensor.extract %c[%i] : !c
        %row = arith.index_cast %raw : i64 to index
        %new = tensor.extract_slice %b[%i, 1] [1, 2] [1, {stride}] : !b to tensor<2xf32>
        %old = tensor.extract_slice %all[%row, 0] [1, 2] [1, 2] : !r to tensor<2xf32>
        %both = linalg.generic {{indexing_maps = [{affine("j", "j", "j")}],
            iterator_types = ["parallel"]}} ins(%new : tensor<2xf32>) outs(%old : tensor<2xf32>) {{
        ^bb0(%x: f32, %y: f32):
          %z = arith.{combine} %y, %x : f32
          linalg.yield %z : f32
        }} -> tensor<2xf32>
        %next = tensor.insert_slice %both into %all[%row, 0] [1, 2] [1, 2] : tensor<2xf32> into !r
        scf.yield %next : !r
      }}"""


ROWS = np.array([9, 2, 9, 0, 9, 2])


@pytest.mark.parametrize(("combine", "function"), [("addf", np.add), ("subf", np.subtract)])
def test_a_loop_of_slices_as_a_scatter_and_as_a_loop(check, combine, function):
    a, b = normal(4, 3), normal(6, 4)
    expected = a.copy()
    function.at(expected[:, ::2], ROWS[1::2], b[1::2, 1::2])
    check(write_rows(combine, stride=2), [a, b, ROWS], expected)


@pytest.mark.parametrize("combine", ["addf", "subf"])
def test_a_loop_checks_its_indices(run, combine):
    a, b = normal(2, 3), normal(6, 4)
    assert "size 2 has no index 2" in run(write_rows(combine), [a, b, ROWS], a, status=1)


def test_an_index_into_nothing_is_an_error(run):
    a, b = normal(0, 3), normal(6, 4)
    assert "size 0 cannot be indexed" in run(write_rows("addf"), [a, b, ROWS], a, status=1)
