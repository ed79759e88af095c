"""ONNX Runtime's fused ops agree with it, take symbolic sizes, and reach the attention kernels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_graphs import Graph, list_forms, list_products

import rushlight

slow = pytest.mark.slow
ROWS = {"batch": 0, "tokens": 1}


def test_an_encoder_as_the_optimizer_writes_it(tmp_path):
    graph = Graph()
    ids, kinds = (graph.input(graph.integers(0, most, 2, 9), **ROWS) for most in (49, 1))
    mask = graph.input((np.arange(9) < [[9], [4]]).astype(np.int32), **ROWS)
    tables, norm = [graph.floats(rows, 32) for rows in (50, 16, 2)], graph.floats(2, 32)
    x, lengths = graph.runtime_op(
        "EmbedLayerNormalization", ids, kinds, *tables, *norm, mask, outputs=(0, 1)
    )
    projection = graph.floats(32, 96) / 8, graph.floats(96)
    attended = graph.runtime_op("Attention", x, *projection, lengths, num_heads=2)
    x = graph.runtime_op("SkipLayerNormalization", attended, x, *norm, graph.floats(32))
    graph.runtime_op("BiasGelu", x, graph.floats(32))
    assert list_forms(graph.check(tmp_path)).count("attention") == 1


def add_cached_attention(graph, tokens, past, lengths, *, packed=False, extra=(), **attributes):
    """`lengths` counts each row's tokens after the step."""
    widths = [128] if packed else [64, 32, 32]
    parts = [graph.input(graph.floats(len(lengths), tokens, n), **ROWS) for n in widths]
    caches = [graph.input(graph.floats(len(lengths), 2, past, 16), batch=0, past=2) for _ in "kv"]
    last = graph.input(np.array(lengths, np.int32) - 1, batch=0)
    total = graph.input(np.array(max(lengths), np.int32))
    tables = graph.floats(2, 32, 8) if attributes.get("do_rotary") else [None, None]
    operands = *parts, *[None] * (3 - len(parts)), *caches, last, total, *tables, *extra
    heads = {"num_heads": 4, "kv_num_heads": 2}
    graph.runtime_op("GroupQueryAttention", *operands, outputs=range(3), **heads, **attributes)


@pytest.mark.parametrize(
    ("tokens", "past", "lengths"),
    [
        (1, 6, [7, 4]),
        pytest.param(5, 0, [5, 5], marks=slow),
        pytest.param(3, 6, [9], marks=slow),
    ],
)
def test_a_decoders_attention(tmp_path, tokens, past, lengths):
    graph = Graph()
    add_cached_attention(graph, tokens, past, lengths, packed=True, do_rotary=1)
    assert "attention" in list_forms(graph.check(tmp_path))


@slow
@pytest.mark.parametrize(("tokens", "past"), [(1, 8), (6, 0), (3, 6)])
def test_the_options_of_group_query_attention(tmp_path, tokens, past):
    graph, total = Graph(), tokens + past

    def add(**options):
        add_cached_attention(graph, tokens, past, [total], **options)

    add(local_window_size=3, scale=0.4, softcap=2.0)
    add(do_rotary=1, rotary_interleaved=1, smooth_softmax=1)
    add(do_rotary=1, extra=[graph.integers(0, 20, 1, tokens, dtype=np.int64)])
    add(extra=[None, graph.floats(1, 4, tokens, total), graph.floats(4)])
    add(causal=0)
    graph.check(tmp_path)


@slow
def test_a_cache_with_room_to_spare(tmp_path):
    graph = Graph()
    add_cached_attention(graph, 1, 12, [7, 4])
    program = rushlight.load(graph.check(tmp_path))
    *operands, last, total = graph.feeds.values()
    with pytest.raises(rushlight.Error, match="seqlens_k must be from 0 to 6, got 9"):
        program(*operands, last + 3, total)


@slow
def test_the_masks_and_states_of_attention(tmp_path):
    graph = Graph()
    x, past = graph.input(graph.floats(2, 5, 24), **ROWS), graph.floats(2, 2, 2, 3, 16)
    projection = x, graph.floats(24, 96) / 8, graph.floats(96)

    def add(*operands, **attributes):
        graph.runtime_op("Attention", *projection, *operands, num_heads=2, **attributes)

    add(graph.input(np.array([5, 4, 1, 2], np.int32)), scale=0.1)
    add(graph.integers(0, 1, 2, 5, 5) | np.eye(5, dtype=np.int32), mask_filter_value=-3.0)
    add(None, None, graph.floats(1, 2, 5, 5), qkv_hidden_sizes=[16, 16, 64])
    mask = graph.input((np.arange(8) >= [[0], [2]]).astype(np.int32), batch=0, total=1)
    add(mask, graph.input(past, batch=1, past=3), unidirectional=1, outputs=(0, 1))
    assert list_forms(graph.check(tmp_path)).count("attention") == 4


@slow
def test_multi_head_attention(tmp_path):
    graph = Graph()
    query = graph.input(graph.floats(2, 5, 32), **ROWS)
    key, value = (graph.input(graph.floats(2, 7, n), batch=0, keys=1) for n in (32, 16))
    past = [graph.input(graph.floats(2, 2, 3, 16), batch=0, past=2) for _ in "kv"]

    def add(*operands, **attributes):
        graph.runtime_op("MultiHeadAttention", query, *operands, num_heads=2, **attributes)

    add(key, value, graph.floats(80), np.array([7, 3], np.int32), graph.floats(2, 1, 5, 7))
    add(key, key, None, (np.arange(7) != [[1], [5]]).astype(np.int32), scale=0.5)
    add(*past, graph.floats(96))
    add(query, query, graph.floats(96), None, None, *past, unidirectional=1, outputs=range(3))
    assert list_forms(graph.check(tmp_path)).count("attention") == 4


@slow
def test_quantized_attention_and_embeddings(tmp_path):
    graph = Graph()
    ids = graph.input(graph.integers(0, 49, 2, 9), **ROWS)
    tables = [graph.integers(0, 255, *n, 32, dtype=np.uint8) for n in ([50], [16], [], [])]
    scales, zeros = [0.02, 0.01, None, 0.01, 0.003], [*np.uint8([120, 9]), None, *np.uint8([0, 99])]
    operands = ids, None, *tables[:2], None, *tables[2:], None, *scales, *zeros
    graph.runtime_op("QEmbedLayerNormalization", *operands, outputs=(0, 1))
    x = graph.input(graph.integers(0, 255, 2, 9, 32, dtype=np.uint8), **ROWS)
    weight = graph.integers(-64, 63, 32, 96, dtype=np.int8)
    operands = x, weight, graph.floats(96), 0.01, abs(graph.floats(96)) / 200, None, np.uint8(128)
    graph.runtime_op("QAttention", *operands, num_heads=2)
    path = graph.check(tmp_path)
    assert list_products(path) == ["i32", "f32", "f32"]
    assert "attention" in list_forms(path)


@slow
def test_rotary_embeddings(tmp_path):
    graph = Graph()
    x, heads = graph.input(graph.floats(2, 5, 32), **ROWS), graph.input(graph.floats(2, 3, 5, 16))
    positions, tables = graph.integers(0, 19, 2, 5, dtype=np.int64), graph.floats(2, 20, 8)
    graph.runtime_op("RotaryEmbedding", x, graph.input(positions, **ROWS), *tables)
    graph.runtime_op("RotaryEmbedding", heads, graph.input(np.array([3])), *tables, interleaved=1)
    partly = {"num_heads": 2, "rotary_embedding_dim": 8}
    graph.runtime_op("RotaryEmbedding", x, positions, *tables[..., :4], **partly)
    graph.check(tmp_path)


@slow
def test_norms_activations_and_products(tmp_path):
    graph = Graph()
    x, skip = graph.input(graph.floats(2, 5, 24), **ROWS), graph.floats(5, 24)
    gamma, beta, bias = graph.floats(3, 24)
    graph.op("SimplifiedLayerNormalization", x, gamma, epsilon=0.1)
    graph.op("SimplifiedLayerNormalization", x, skip, axis=1)
    graph.runtime_op("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=(0, 3))
    graph.runtime_op("SkipSimplifiedLayerNormalization", x, x, gamma, bias, outputs=(0, 3))
    graph.runtime_op("Gelu", x)
    graph.runtime_op("FastGelu", x, bias)
    graph.runtime_op("QuickGelu", x)
    graph.runtime_op("QuickGelu", x, alpha=1.0)
    graph.runtime_op("FusedMatMul", x, x, transB=1, alpha=0.25)
    graph.runtime_op("FusedMatMul", x, graph.floats(5, 2, 3), transA=1, transBatchA=1)
    rows, image = graph.input(graph.floats(3, 24)), graph.input(graph.floats(1, 4, 6, 6))
    for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"):
        graph.runtime_op("FusedGemm", rows, skip, bias[:5], transB=1, beta=0.5, activation=name)
    for name in ("LeakyRelu", "Elu", "ThresholdedRelu"):
        graph.runtime_op("FusedGemm", rows, skip.T, activation=name, activation_alpha=0.3)
    layer = image, graph.floats(4, 4, 3, 3) / 6, bias[:4], image
    for name, parameters in [("Clip", [0.0, 1.0]), ("HardSigmoid", [0.2, 0.4])]:
        options = {"activation": name, "activation_params": parameters, "pads": [1] * 4}
        graph.runtime_op("FusedConv", *layer, **options)
    graph.check(tmp_path)


@slow
def test_the_ops_that_it_runs_only_on_a_gpu(tmp_path):
    graph = Graph()
    x, skip, weight = graph.floats(2, 3, 4, 8), graph.floats(2, 8), graph.floats(5, 2, 2, 8)
    vectors, image = graph.floats(3, 8), graph.input(x, batch=0)
    graph.runtime_op("GroupNorm", image, *vectors[:2], groups=2, activation=1)
    operands = image, *vectors[:2], skip, vectors[2]
    graph.runtime_op("SkipGroupNorm", *operands, groups=4, activation=0)
    graph.runtime_op("BiasSplitGelu", image, vectors[2])
    graph.runtime_op("BiasAdd", image, vectors[2], image)
    graph.runtime_op("NhwcConv", image, weight)
    graph.runtime_op("GemmFastGelu", image, skip.T, vectors[2, :2])
    x, skip, weight, gamma, beta, bias = map(torch.from_numpy, (x, skip, weight, *vectors))

    def normalize(image, groups):
        return F.group_norm(image.movedim(3, 1), groups, gamma, beta).movedim(1, 3)

    expected = (
        F.silu(normalize(x, 2)),
        normalize(x + skip[:, None, None] + bias, 4),
        (x + bias)[..., :4] * F.gelu((x + bias)[..., 4:]),
        x + bias + x,
        F.conv2d(x.movedim(3, 1), weight.movedim(3, 1)).movedim(1, 3),
        F.gelu(x @ skip.T + bias[:2], approximate="tanh"),
    )
    torch.testing.assert_close(rushlight.load(graph.save(tmp_path))(x), expected)
