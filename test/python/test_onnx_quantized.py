"""Quantised ONNX ops agree with ONNX Runtime, and reach the kernels of integers and of blocks.

Signed weights have seven bits, as ONNX Runtime's sums saturate otherwise on x86 without VNNI.
"""

import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from onnx_graphs import Graph, compare, list_products, lower
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import rushlight

U8, I8 = np.uint8, np.int8
slow = pytest.mark.slow


def make_scales(graph, *sizes):
    return graph.random.uniform(0.01, 0.02, sizes).astype(np.float32)


def test_products_of_bytes(tmp_path):
    graph = Graph()
    x = graph.input(graph.floats(2, 5, 48), batch=0, tokens=1)
    weight, scales = graph.integers(-64, 63, 48, 40, dtype=I8), make_scales(graph, 40)
    zeros, bias = graph.integers(-3, 3, 40, dtype=I8), graph.floats(40)
    codes, scale, zero = graph.op("DynamicQuantizeLinear", x, outputs=range(3))
    graph.op("MatMulInteger", codes, weight, zero, zeros)
    graph.op("QLinearMatMul", codes, scale, zero, weight, scales, zeros, 0.05, U8(120))
    graph.runtime_op("MatMulIntegerToFloat", codes, weight, scale, 0.01, zero, None, bias)
    graph.runtime_op("DynamicQuantizeMatMul", x, weight[::-1], scales, zeros, bias)
    columns = graph.input(graph.integers(0, 255, 48, 7, dtype=U8))
    operands = columns, 0.02, U8(3), weight.T, scales, zeros, graph.integers(-999, 999, 40)
    graph.runtime_op("QGemm", *operands, 0.3, U8(128), transA=1, transB=1, alpha=0.5)
    assert set(list_products(graph.check(tmp_path))) == {"i32"}


@slow
def test_convolutions_of_bytes(tmp_path):
    graph = Graph()
    x = graph.input(graph.integers(0, 255, 2, 16, 9, 8, dtype=U8), batch=0, height=2)
    weight, zeros = graph.integers(-64, 63, 16, 16, 3, 3, dtype=I8), np.zeros(16, I8)
    graph.op("ConvInteger", x, weight.view(U8), U8(7), U8(130), pads=[1, 0, 2, 1])
    graph.op("ConvInteger", x, weight.view(U8)[:, :1], U8(7), U8(130), group=16, pads=[1] * 4)
    tail = make_scales(graph, 16), zeros, 1.5, U8(128), graph.integers(-999, 999, 16)
    graph.op("QLinearConv", x, 0.1, U8(99), weight, *tail, auto_pad="SAME_UPPER", strides=[2, 2])
    graph.op("QLinearConv", x, 0.4, U8(99), weight[:, :1], *tail, group=16, dilations=[1, 2])
    assert set(list_products(graph.check(tmp_path))) == {"i32"}


@slow
@pytest.mark.parametrize("dtype", [U8, I8])
def test_other_ops_on_codes(tmp_path, dtype):
    graph, least = Graph(), np.iinfo(dtype).min

    def make(scale, zero, *sizes):
        codes = graph.integers(least, least + 255, *sizes, dtype=dtype)
        return graph.input(codes), scale, dtype(least + zero)

    x, y, out = make(0.031, 120, 2, 6, 8, 8), make(0.017, 9, 2, 6, 8, 8), (0.043, dtype(least + 99))
    fraction = 1 / 256, dtype(least)
    graph.runtime_op("QLinearAdd", *x, *make(0.011, 50, 6, 1, 1), *out)
    graph.runtime_op("QLinearMul", *x, *y, *out)
    graph.runtime_op("QLinearWhere", graph.floats(8, 8) > 0, *x, *y, *out)
    graph.runtime_op("QLinearConcat", *x[1:], *x, *y, axis=-3)
    graph.runtime_op("QLinearSigmoid", *x, *fraction)
    graph.runtime_op("QLinearLeakyRelu", *x, *out, alpha=0.3)
    graph.runtime_op("QLinearSoftmax", *x, *fraction, axis=1, opset=13)
    graph.runtime_op("QLinearSoftmax", *x, *fraction, axis=2, opset=11)
    for last in (0, 1):
        graph.runtime_op("QLinearGlobalAveragePool", *y, *out, channels_last=last)
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0], "strides": [2, 2]}
        graph.runtime_op("QLinearAveragePool", *y, *out, channels_last=last, **window)
    graph.check(tmp_path)


def multiply_blocks(graph, x, depth, bits=4, zeros=None, block=32, **attributes):
    columns, blocks = 96, -(-depth // block)
    codes = graph.integers(0, 255, columns, blocks, block * bits // 8, dtype=U8)
    tables = {
        None: None,
        "packed": graph.integers(0, 255, columns * -(-blocks * bits // 8), dtype=U8),
        "floats": graph.floats(columns, blocks) + 8,
    }
    operands = x, codes, make_scales(graph, columns * blocks) / 2 ** (bits - 4), tables[zeros]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    graph.runtime_op("MatMulNBits", *operands, None, graph.floats(columns), **sizes, **attributes)


def list_block_bits(path):
    """The bits of the codes for each matmul whose weight stays quantised."""
    return re.findall(r"core\.dequantize <\d+ of (\d+) bits", lower(path, "optimized"))


def test_the_accuracy_level_allows_int8_activations(tmp_path):
    graph = Graph()
    # Whole numbers that reach 127 in each block are rounded without loss.
    rows = graph.integers(-127, 127, 2, 3, 96, dtype=np.float32)
    rows[..., ::32] = 127
    x = graph.input(rows, tokens=1)
    multiply_blocks(graph, x, 96, zeros="packed", accuracy_level=4)
    multiply_blocks(graph, x, 96, accuracy_level=1)
    path = graph.check(tmp_path, atol=1e-4)
    assert list_block_bits(path) == ["4", "4"]
    schedules = lower(path, "loops", "--rushlight-print-schedules")
    assert "byte-products" in schedules
    assert "block-products" in schedules


@slow
def test_block_formats(tmp_path):
    graph = Graph()
    x, ragged = graph.input(graph.floats(5, 128), rows=0), graph.input(graph.floats(1, 5, 72))
    for bits, zeros in [(2, None), (2, "packed"), (4, "floats"), (8, None), (8, "packed")]:
        multiply_blocks(graph, x, 128, bits, zeros)
    multiply_blocks(graph, ragged, 72, zeros="packed")
    multiply_blocks(graph, x, 128, block=256)
    assert list_block_bits(graph.check(tmp_path)) == ["2", "2", "4", "8", "8", "4", "4"]


@slow
def test_weights_of_four_bits_stay_packed(tmp_path):
    graph = Graph()
    x = graph.input(graph.floats(3, 128), rows=0)
    for dtype, least in [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)]:
        codes, zeros = (graph.integers(least, least + 15, n, 96).astype(dtype) for n in (128, 4))
        parts = codes, make_scales(graph, 4, 96), zeros
        graph.op("MatMul", x, graph.op("DequantizeLinear", *parts, axis=0, block_size=32))
    assert list_block_bits(graph.check(tmp_path)) == ["4", "4"]


@slow
def test_gathering_from_blocks(tmp_path):
    graph = Graph()
    rows, scales = graph.input(np.array([[0, -1, 7], [3, 3, -9]]), n=1), make_scales(graph, 70, 3)
    for bits in (2, 4, 8):
        codes = graph.integers(0, 255, 70, 12 * bits, dtype=U8)
        for zeros in (None, graph.integers(0, 255, 70, -(-3 * bits // 8), dtype=U8)):
            operands = codes, rows, scales, zeros
            graph.runtime_op("GatherBlockQuantized", *operands, bits=bits, block_size=32)
    codes, zeros = (graph.integers(-8, 7, 70, n).astype(ml_dtypes.int4) for n in (80, 3))
    for axis in (0, 1):
        operands = codes, rows, scales, zeros
        graph.runtime_op("GatherBlockQuantized", *operands, block_size=32, gather_axis=axis)
    graph.check(tmp_path)


@pytest.mark.parametrize(
    ("form", "activations"),
    [
        (QuantFormat.QDQ, QuantType.QUInt8),
        pytest.param(QuantFormat.QDQ, QuantType.QInt8, marks=slow),
        pytest.param(QuantFormat.QOperator, QuantType.QUInt8, marks=slow),
        pytest.param("dynamic", None, marks=slow),
    ],
)
def test_what_its_quantizer_writes(tmp_path, form, activations):
    graph = Graph(opset=17)
    x = graph.input(graph.floats(4, 3, 12, 12), batch=0)
    x = graph.op("Conv", x, graph.floats(16, 3, 3, 3) / 5, graph.floats(16), pads=[1] * 4)
    x = graph.op("MaxPool", graph.op("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = graph.op("Add", x, graph.op("Conv", x, graph.floats(16, 16, 1, 1) / 4))
    x = graph.op("Flatten", graph.op("GlobalAveragePool", x))
    graph.op("Gemm", x, graph.floats(24, 16) / 16, graph.floats(24), transB=1)
    source, path = graph.save(tmp_path), tmp_path / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    else:
        feeds = iter([graph.feeds])
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        options = {"per_channel": True, "reduce_range": True, "activation_type": activations}
        quantization.quantize_static(source, path, reader, form, **options)
    # About one step of the result.
    compare(path, graph.feeds, atol=0.04)
    assert list_products(path) == ["i32"] * 3


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("QuantizeLinear", [np.ones(3, "f4")], {}, "the scales and zero points"),
        ("QuantizeLinear", [np.ones((2, 3), "f4")], {"block_size": 4}, "the scales and zero"),
        ("QuantizeLinear", [np.ones(2, "f4")], {"axis": 2}, "the axis 2 is out of range"),
        ("QuantizeLinear", [0.5, U8(0)], {"output_dtype": 3}, "output_dtype differs"),
        ("MatMulInteger", [np.ones((8, 2), U8)], {}, "expected a tensor of i8 or u8"),
    ],
)
def test_errors(tmp_path, op, operands, attributes, message):
    graph = Graph()
    graph.op(op, graph.input(graph.floats(2, 8)), *operands, **attributes)
    with pytest.raises(rushlight.Error, match=message):
        rushlight.load(graph.save(tmp_path))(*graph.feeds.values())


@slow
def test_a_dynamically_quantized_lstm(tmp_path):
    graph = Graph()
    x = graph.input(graph.floats(4, 2, 12), steps=0)
    weights = [graph.integers(-64, 63, 2, n, 32, dtype=I8) for n in (12, 8)]
    parameters = (
        make_scales(graph, 2) / 2,
        I8([0, 0]),
        make_scales(graph, 2, 32) / 2,
        np.zeros((2, 32), I8),
    )
    operands = x, *weights, graph.floats(2, 64), *[None] * 4, *parameters
    graph.runtime_op("DynamicQuantizeLSTM", *operands, hidden_size=8, direction="bidirectional")
    # Only ONNX Runtime rounds the activations.
    graph.check(tmp_path, atol=0.01)
