"""What exporters write becomes few and fast kernels, and gives ONNX Runtime's results."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from harness import EXECUTABLE

import rushlight
from bench.case import find_cache
from bench.onnx_files import catalog, race, worker

_random = np.random.default_rng(0)


def floats(*sizes):
    return _random.standard_normal(sizes).astype("f4")


def run_both(path, inputs):
    results = rushlight.load(path, cache=False)(*inputs.values())
    expected = worker.open_session(path, threads=1).run(None, inputs)
    return list(results) if isinstance(results, tuple) else [results], expected


@pytest.fixture
def compile_graph(tmp_path):
    """Compares a graph's results on the inputs, and gives the text of its kernels."""

    def check(text, inputs, **weights):
        path = tmp_path / "model.onnx"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
        for name, array in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, path)
        for got, wanted in zip(*run_both(path, inputs), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4 * np.abs(wanted).max(), strict=True)
        opt = Path(EXECUTABLE).with_name("rushlight-opt")
        return subprocess.check_output([opt, path, "--rushlight-pipeline=to=kernels"], text=True)

    return check


def list_launches(text):
    call = re.search(r"func\.func @g\(.*?\n  }", text, re.DOTALL)[0]
    return re.findall(r"core\.launch @rushlight\.([a-z]+)", call)


def test_attention_that_tests_for_nan_is_one_softmax_kernel(compile_graph):
    mask = _random.random((2, 1, 40, 40)) < 0.8
    mask[0, 0, 3] = False
    queries = floats(2, 3, 40, 16)
    queries[1, 2, 5, 0] = np.nan
    text = compile_graph(
        """g (float[b, 3, 40, 16] q, float[b, 40, 3, 16] k, float[b, 3, 40, 16] v,
              bool[b, 1, 40, 40] mask) => (float[] y)
        <float scale = {0.5}, float[1] zero = {0}>
        {
            turned = Transpose<perm = [0, 2, 3, 1]>(k)
            keys = Mul(turned, scale)
            products = MatMul(q, keys)
            bias = Where(mask, zero, lowest)
            scores = Add(products, bias)
            shares = Softmax<axis = -1>(scores)
            lost = IsNaN(shares)
            weights = Where(lost, zero, shares)
            y = MatMul(weights, v)
        }""",
        {"q": queries, "k": floats(2, 40, 3, 16), "v": floats(2, 3, 40, 16), "mask": mask},
        lowest=np.array([-np.inf], "f4"),
    )
    # The loop makes a bias of the mask.
    assert list_launches(text) == ["loop", "attention"]
    assert "softmax" in text


def test_a_size_that_a_convolution_needs_is_not_zero(compile_graph, tmp_path):
    text = compile_graph(
        """g (float[b, 8, t] x) => (float[] y)
        <int64[1] last = {-1}, int64[1] end = {9223372036854775807}, int64[1] axis = {2}>
        {
            z = Conv<pads = [1, 1]>(x, w)
            tail = Slice(z, last, end, axis)
            y = Div(z, tail)
        }""",
        {"x": floats(2, 8, 9)},
        w=floats(8, 8, 3),
    )
    assert '"t{1:' in text and not re.search(r"core\.launch.*max\(", text)
    program = rushlight.load(tmp_path / "model.onnx", cache=False)
    assert program(floats(0, 8, 9)).shape == (0, 8, 9)
    with pytest.raises(rushlight.Error, match=r"\bt\b"):
        program(floats(2, 8, 0))


def test_a_norm_between_transposes_leaves_the_channels_last(compile_graph):
    text = compile_graph(
        """g (float[1, 32, 50] x) => (float[] y)
        {
            first = Conv(x, w)
            rows = Transpose<perm = [0, 2, 1]>(first)
            normal = LayerNormalization(rows, gain)
            back = Transpose<perm = [0, 2, 1]>(normal)
            y = Conv(back, w)
        }""",
        {"x": floats(1, 32, 50)},
        w=floats(32, 32, 1),
        gain=floats(32),
    )
    norm = re.search(r'core\.kernel @\S+ "loop".*?\n  }', text, re.DOTALL)[0]
    assert "accumulate" in norm and "50*r0" not in norm


def test_indices_that_follow_from_positions_need_no_kernel(compile_graph):
    text = compile_graph(
        """g (float[n, 5] x, float[n] column) => (float[] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] after = {1}, int64[1] three = {3}>
        {
            sizes = Shape(x)
            n = Gather(sizes, zero)
            count = Range(zero, n, one)
            rows = Unsqueeze(count, after)
            shape = Shape(rows)
            columns = Expand(three, shape)
            places = Concat<axis = -1>(rows, columns)
            negated = Neg(x)
            y = ScatterND(negated, places, column)
        }""",
        {"x": floats(7, 5), "column": floats(7)},
    )
    assert len(list_launches(text)) == 2 and "core.guard" not in text


def test_the_stages_of_a_network_share_kernels_at_any_image_size(compile_graph):
    stages = "\n".join(f"x{n + 1} = Conv<strides = [2, 2]>(x{n}, w)" for n in range(5))
    text = compile_graph(
        f"g (float[b, 16, h, v] x0) => (float[] y) {{ {stages} y = ReduceMean(x5) }}",
        {"x0": floats(2, 16, 70, 33)},
        w=floats(16, 16, 1, 1),
    )
    assert list_launches(text).count("matmul") == 5
    assert len(re.findall(r'core\.kernel @\S+ "matmul"', text)) <= 3


def test_weights_of_many_sizes_share_the_kernel_that_packs_them(compile_graph):
    widths = [24, 31, 64, 29, 48, 63, 80, 32, 96]
    layers = "\n".join(f"x{n + 1} = Gemm<transB = 1>(x{n}, w{n})" for n in range(8))
    text = compile_graph(
        f"g (float[3, 24] x0) => (float[] x8) {{ {layers} }}",
        {"x0": floats(3, 24)},
        **{f"w{n}": floats(widths[n + 1], widths[n]) for n in range(8)},
    )
    # Each width of a panel has its own.
    assert len(re.findall(r'core\.kernel @\S+ "pack"', text)) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.RECIPES)
def test_a_real_file_agrees_with_onnx_runtime(name):
    path, samples = catalog.prepare(name, find_cache() / "onnx")
    for inputs in samples.values():
        assert race.measure_difference(*run_both(path, inputs)) <= catalog.RECIPES[name].tolerance


@pytest.mark.slow
def test_a_quantised_file_is_as_near_to_its_float_model_as_in_onnx_runtime():
    """Ties send the two engines apart, so their distance alone would hide a small fault."""
    folder = find_cache() / "onnx"
    (exact, samples), (quantized, _) = (
        catalog.prepare(name, folder) for name in ("minilm", "minilm_quantized")
    )
    for inputs in samples.values():
        (wanted,) = worker.open_session(exact, threads=1).run(None, inputs)
        ours, theirs = (np.linalg.norm(each[0] - wanted) for each in run_both(quantized, inputs))
        assert ours <= 1.1 * theirs
