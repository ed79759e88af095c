"""Sizes, control flow and indexing in ONNX graphs, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx_cases import flatten, to_carrier

import rushlight as package

_random = np.random.default_rng(0)
OPEN = 2**63 - 1


def floats(*sizes):
    return _random.standard_normal(sizes).astype("f4")


def ints(*values):
    return np.array(values, "i8")


@pytest.fixture
def load(tmp_path):
    def load(text, opset=18):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
        onnx.save(model, tmp_path / "model.onnx")
        return package.load(tmp_path / "model.onnx", cache=False)

    return load


@pytest.fixture
def check(load, tmp_path):
    """Compares a graph's results for each list of inputs, and gives the program."""

    def check(text, *calls, opset=18):
        program = load(text, opset)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        names = [each.name for each in session.get_inputs()]
        for inputs in calls:
            inputs = [np.asarray(each) for each in inputs]
            expected = flatten(session.run(None, dict(zip(names, inputs, strict=True))))
            results = flatten(program(*map(to_carrier, inputs)))
            for got, wanted in zip(results, map(to_carrier, expected), strict=True):
                np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)
        return program

    return check


def spell_sizes(program):
    return [list(map(str, output.sizes)) for output in program.outputs]


def test_sizes_keep_their_names(check):
    program = check(
        """g (float[n, s, 12] x) => (float[] heads, float[] rows, float[] mask, int64[] places)
        <int64 one = {1}, int64 zero = {0}, int64[1] first = {0}, int64[1] two = {2},
         int64[2] split = {-1, 4}, int64[1] rest = {-1}, int64[2] wide = {-1, 3}>
        {
            shape = Shape(x)
            lead = Slice(shape, first, two)
            narrow = Cast<to = 6>(lead)
            back = Cast<to = 7>(narrow)
            target = Concat<axis = 0>(back, split)
            heads = Reshape(x, target)
            count = ReduceProd(lead)
            flat = Concat<axis = 0>(count, rest)
            rows = Reshape(x, flat)
            rank = Shape(lead)
            ones = ConstantOfShape<value = int64[1] {1}>(rank)
            is_open = Equal(lead, rest)
            sizes = Where(is_open, ones, lead)
            half = Constant<value_float = 0.5>()
            mask = Expand(half, sizes)
            length = Gather(shape, one)
            places = Range(zero, length, one)
        }""",
        [floats(2, 3, 12)],
        [floats(1, 1, 12)],
    )
    assert spell_sizes(program) == [["n", "s", "3", "4"], ["n*s", "12"], ["n", "s"], ["s"]]


@pytest.mark.parametrize(
    ("op", "factor", "rounding", "is_folded"),
    [
        ("Mul", 1.5, "Floor", True),
        ("Div", 3.0, "Ceil", True),
        # 10 * 0.7 is 7 in single precision, although the exact product is less.
        ("Mul", 0.7, "Floor", False),
        ("Mul", 1001.0, "Floor", False),
    ],
)
def test_sizes_through_floats(check, op, factor, rounding, is_folded):
    program = check(
        f"""g (float[n] x) => (float[] y) <float factor = {{{factor}}}> {{
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            scaled = {op}(real, factor)
            whole = {rounding}(scaled)
            sizes = Cast<to = 7>(whole)
            y = ConstantOfShape(sizes)
        }}""",
        *([floats(size)] for size in (0, 1, 9, 10, 11)),
    )
    assert ("n" in spell_sizes(program)[0][0]) == is_folded
    if is_folded:
        with pytest.raises(package.Error, match="too large to be exact"):
            program(np.zeros(2**24 + 1, "f4"))


def test_pads_that_depend_on_a_size_may_be_negative(check):
    """As PyTorch exports F.pad: in pairs from the last axis on, which it then rearranges."""
    program = check(
        f"""g (float[n] x, float[2, 9] table) => (float[] y)
        <int64[1] five = {{5}}, int64[2] none = {{0, 0}}, int64[2] pairs = {{-1, 2}},
         int64[1] last = {{-1}}, int64[1] open = {{{-OPEN}}}, int64[1] first = {{0}}>
        {{
            shape = Shape(x)
            more = Sub(shape, five)
            all = Concat<axis = 0>(more, more, none)
            rows = Reshape(all, pairs)
            reversed = Slice(rows, last, open, first, last)
            columns = Transpose(reversed)
            pads = Reshape(columns, last)
            y = Pad(table, pads)
        }}""",
        *([floats(size), floats(2, 9)] for size in (2, 5, 8)),
    )
    assert spell_sizes(program) == [["2", "2*n - 1"]]


def test_a_size_that_cannot_be_0_starts_from_1(check):
    program = check(
        """g (float[n] x, float[past] cache) => (float[] last, float[] y, float[] joined)
        <int64 end = {-1}, int64[1] from = {-1}, int64[1] to = {99999999999999999}> {
            y = Slice(x, from, to)
            last = Gather(x, end)
            joined = Concat<axis = 0>(cache, x)
        }""",
        [floats(3), floats(0)],
    )
    assert [each.bounds for each in program.inputs] == [((1, None),), ((0, None),)]
    assert spell_sizes(program)[1] == ["1"]


def test_a_shape_that_is_partly_data(check):
    program = check(
        """g (float[n, 12] x, int64[1] rows) => (float[] y) <int64[1] four = {4}> {
            batch = Shape<end = 1>(x)
            sizes = Concat<axis = 0>(batch, rows, four)
            y = Reshape(x, sizes)
        }""",
        [floats(2, 12), ints(3)],
        [floats(5, 12), ints(-1)],
    )
    assert spell_sizes(program)[0][::2] == ["n", "4"]
    with pytest.raises(package.Error, match="do not fit 24 elements"):
        program(floats(2, 12), ints(5))


def test_either_unknown_size_may_broadcast(check):
    program = check(
        """g (float[a, b] x, float[c, d] y) => (float[] sum, float[] expanded) {
            sum = Add(x, y)
            shape = Shape(y)
            expanded = Expand(x, shape)
        }""",
        [floats(1, 3), floats(2, 1)],
        [floats(2, 3), floats(2, 3)],
        [floats(2, 1), floats(1, 0)],
    )
    with pytest.raises(package.Error, match="do not broadcast"):
        program(floats(2, 3), floats(2, 2))


def test_a_slice_of_a_table_of_positions(check):
    program = check(
        """g (float[s] x, float[6] table) => (float[] y) <int64[1] first = {0}> {
            length = Shape(x)
            part = Slice(table, first, length)
            y = Add(part, x)
        }""",
        *([floats(size), floats(6)] for size in (1, 4, 6)),
    )
    assert spell_sizes(program) == [["s"]]
    with pytest.raises(package.Error, match="do not broadcast"):
        program(floats(7), floats(6))


def test_slices_with_bounds_from_data(check):
    bounds = [(1, OPEN, 2), (-2, -OPEN - 1, -1), (9, 1, -2), (3, 1, 1), (-9, 2, 1), (-9, -9, -1)]
    program = check(
        """g (float[n, 4] x, int64[1] start, int64[1] end, int64[1] axis, int64[1] step)
            => (float[] y) { y = Slice(x, start, end, axis, step) }""",
        *(
            [floats(5, 4), ints(start), ints(end), ints(axis), ints(step)]
            for start, end, step in bounds
            for axis in (0, -1)
        ),
    )
    with pytest.raises(package.Error, match="axis 2 is repeated, or out of range"):
        program(floats(5, 4), ints(0), ints(1), ints(2), ints(1))
    with pytest.raises(package.Error, match="a step must not be 0"):
        program(floats(5, 4), ints(0), ints(1), ints(0), ints(0))


def test_equal_counts_of_one_mask_are_one_size(check):
    program = check(
        """g (bool[n] mask) => (int64[] a, int64[] b) { a = NonZero(mask) b = NonZero(mask) }""",
        [[True, False, True]],
        [[False]],
    )
    first, second = spell_sizes(program)
    assert first == second


def test_a_loop_that_data_ends(check):
    check(
        """g (float[2] start, int64 most, bool runs) => (float[] grown, float[] steps) {
            grown, steps = Loop<body = b (int64 i, bool c, float[] old)
                    => (bool more, float[] new, float[2] step) {
                number = Cast<to = 1>(i)
                step = Add(start, number)
                new = Concat<axis = 0>(old, step)
                top = ReduceMax<keepdims = 0>(step)
                limit = Constant<value_float = 4.0>()
                more = Less(top, limit)
            }>(most, runs, start)
        }""",
        *([np.float32([0, 1]), most, runs] for most, runs in [(9, True), (2, True), (9, False)]),
    )


@pytest.mark.parametrize("length", ["3", "40", "t"])
def test_a_scan_along_any_axis(check, length):
    check(
        f"""g (float[2] start, float[2, {length}] x) => (float[] total, float[] sums) {{
            total, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] old, float[2] row) => (float[2] new, float[2] sum) {{
                    new = Add(old, row)
                    sum = Identity(new)
                }}>(start, x)
        }}""",
        [floats(2), floats(2, 5 if length == "t" else int(length))],
    )


def test_a_sequence_of_unknown_length(check):
    check(
        """g (float[n, 2] x, int64 place) => (float[] joined, float[] item, int64 count) {
            rows = SplitToSequence<keepdims = 0>(x)
            mapped = SequenceMap<body = b (float[2] row) => (float[2] out) { out = Neg(row) }>(rows)
            item = SequenceAt(rows, place)
            longer = SequenceInsert(mapped, item, place)
            shorter = SequenceErase(longer)
            count = SequenceLength(longer)
            joined = ConcatFromSequence<axis = 1, new_axis = 1>(shorter)
        }""",
        [floats(3, 2), 1],
        [floats(1, 2), -1],
    )


def test_a_branch_that_squeezes(check):
    program = check(
        """g (float[2, n] x) => (float[] y) <int64[1] one = {1}> {
            size = Shape<start = 1>(x)
            is_one = Equal(size, one)
            y = If<then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                   else_branch = e () => (float[] b) { b = Identity(x) }>(is_one)
        }""",
        [floats(2, 3)],
    )
    with pytest.raises(package.Error, match=r"ranks \[1\] and \[2\], so only else_branch can"):
        program(floats(2, 1))


def test_unsigned_integers_wrap_wherever_they_come_from(check):
    program = check(
        """g (uint16[3] a, int32[3] b) => (int32[] low, float[] real, int32[] plain) {
            c = Cast<to = 4>(b)
            joined = Concat<axis = 0>(a, c)
            twice = Add(joined, joined)
            low = Cast<to = 6>(twice)
            real = Cast<to = 1>(c)
            plain = Add(low, low)
        }""",
        [np.uint16([1, 40000, 65535]), np.int32([-1, 70000, 5])],
    )
    with pytest.raises(package.Error, match="ui16 cannot hold -1"):
        program(np.int32([0, -1, 0]), np.int32([0, 0, 0]))


def test_ops_of_opset_7(check):
    check(
        """g (float[1, 4, 3] x) => (float[] y, float[] z) {
            a = Squeeze<axes = [0]>(x)
            b = Slice<starts = [1], ends = [100], axes = [0]>(a)
            c = Pad<pads = [1, 0, 0, 2], mode = "reflect">(b)
            y, d = Split<split = [1, 4], axis = 1>(c)
            z = Unsqueeze<axes = [0, 3]>(d)
        }""",
        [floats(1, 4, 3)],
        opset=7,
    )


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Flatten<axes = 1>(x)", 18, "the attribute 'axes' is not known in opset 18"),
        ("y = Flatten<axis = 1.5>(x)", 18, "expected 'axis' to be of type int, got 1.5"),
        ("y = Concat(x, x)", 18, "'axis' is missing"),
        ("y = Flatten(x, x)", 18, "expected at most 1 input in opset 18, got 2"),
        ("y, z = Flatten(x)", 18, "it gives 1 output, but the node has 2"),
        ("y = Flatten(x)", 99, "the model has opset 99"),
        ("y = NonZero(x)", 8, "it is supported from opset 9 on"),
        ("y = Cast<to = 8>(x)", 18, "tensors of strings are not supported"),
        ("i = Constant<value_ints = [0, 2]>() y = Gather(x, i)", 18, "index 2 is out of range"),
        ("y = Squeeze<axes = [0]>(x)", 11, "axis 0 of f32.* does not have size 1"),
    ],
)
def test_a_bad_node_is_an_error(load, nodes, opset, message):
    with pytest.raises(package.Error, match=message):
        load(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}", opset)


def test_all_unsupported_ops_are_listed_by_node(load):
    with pytest.raises(package.Error) as caught:
        load("""g (float[2] x) => (float[] y) {
            [first] a = Odd(x)
            [second] b = Odd(a)
            [third] y = Other(b)
        }""")
    assert "onnx.Odd: this op is not supported (2 uses: 'first', 'second')" in str(caught.value)
    assert "onnx.Other: this op is not supported (1 use: 'third')" in str(caught.value)


def test_a_part_is_extracted_after_a_size_is_narrowed(load, rushlight, tmp_path):
    load("""g (float[n, 2] x) => (float[] y) <int64 end = {-1}> {
        negative = Neg(x)
        last = Gather(negative, end)
        y = Abs(last)
    }""")
    rushlight("extract", "model.onnx", "--return=%last", "-o", "part.mlir")
    assert "2xf32=-3 -4" in rushlight("run", "part.mlir", "--input=2x2xf32=1 2 3 4").stdout
