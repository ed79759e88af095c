"""ONNX's arithmetic ops agree with ONNX Runtime, with static and with symbolic sizes."""

import itertools
import operator

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx_math_cases import FAMILIES, Constant, Node, constant, floats, integers, weight

import rushlight


def keeps_size(node, index, axis):
    """Whether the size decides what the op does, so that it cannot be symbolic."""
    array = node.inputs[index]
    is_last = axis == array.ndim - 1
    is_list = array.ndim == 1 and index > 0 and node.op not in ("Add", "Div", "Mod", "RoiAlign")
    return array.shape[axis] == 1 or is_list or (is_last and node.op in ("DFT", "STFT"))


def make_model(nodes, is_symbolic):
    """One model with all the nodes, which share an opset, and its inputs."""
    protos, declared, initializers, feeds = [], [], [], {}
    for number, node in enumerate(nodes):
        names = ["" if each is None else f"x{number}_{i}" for i, each in enumerate(node.inputs)]
        for index, (name, array) in enumerate(zip(names, node.inputs, strict=True)):
            if isinstance(array, Constant):
                initializers.append(numpy_helper.from_array(array.array, name))
            elif array is not None:
                sizes = [
                    f"{name}_{axis}" if is_symbolic and not keeps_size(node, index, axis) else size
                    for axis, size in enumerate(array.shape)
                ]
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                declared.append(helper.make_tensor_value_info(name, dtype, sizes))
                feeds[name] = array.copy()
        results = [f"y{number}_{index}" for index in range(node.outputs)]
        fields = {"name": f"n{number}", "domain": node.domain, **node.attributes}
        protos.append(helper.make_node(node.op, names, results, **fields))
    outputs = [onnx.ValueInfoProto(name=name) for proto in protos for name in proto.output]
    graph = helper.make_graph(protos, "nodes", declared, outputs, initializers)
    opsets = [helper.make_opsetid(nodes[0].domain, nodes[0].opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def load(model, folder):
    onnx.save(model, folder / "model.onnx")
    return rushlight.load(folder / "model.onnx")


def run_peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(actual, expected, label):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    tolerance = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}.get(expected.dtype.name, 0)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=label)


def check(nodes, is_symbolic, folder):
    get_opset = operator.attrgetter("domain", "opset")
    for _, group in itertools.groupby(sorted(nodes, key=get_opset), get_opset):
        batch = list(group)
        model, feeds = make_model(batch, is_symbolic)
        results = load(model, folder)(*feeds.values())
        results = results if isinstance(results, tuple) else [results]
        labels = [repr(node) for node in batch for _ in range(node.outputs)]
        for actual, expected, label in zip(results, run_peer(model, feeds), labels, strict=True):
            assert_same(actual, expected, label)


@pytest.mark.parametrize(("is_symbolic", "step"), [(False, 11), (True, 29)])
def test_sample(is_symbolic, step, tmp_path):
    nodes = list(itertools.chain(*FAMILIES.values()))
    check(nodes[step // 2 :: step], is_symbolic, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, is_symbolic, tmp_path):
    check(FAMILIES[family], is_symbolic, tmp_path)


@pytest.mark.parametrize("is_symbolic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_images_that_a_convolution_left_with_their_channels_last(is_symbolic, tmp_path):
    x, scales = floats(2, 8, 6, 4), constant([1, 1, 2, 2], "f4")
    nodes = [
        Node("Conv-18", x, weight(8, 8, 1, 1)),
        Node("Resize-18", x, None, scales),
        Node("Resize-18", x, None, constant([1, 0.5, 1.5, 1], "f4")),
        Node("Resize-18", x, None, constant([1, 1, 1, 1.5], "f4"), mode="linear"),
        Node("MaxPool-18", x, outputs=2, kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
        Node("AveragePool-18", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        Node("LRN-18", x, size=5, alpha=0.5),
        Node("DepthToSpace-18", x, blocksize=2),
        Node("SpaceToDepth-18", x, blocksize=2),
    ]
    model, feeds = make_model(nodes, is_symbolic)
    for node in model.graph.node[1:]:
        node.input[0] = "y0_0"
    results = load(model, tmp_path)(*feeds.values())
    for index, (actual, expected) in enumerate(zip(results, run_peer(model, feeds), strict=True)):
        assert_same(actual, expected, f"output {index}")


def test_random_ops_have_their_distributions_and_only_a_seed_repeats(tmp_path):
    count = 20000
    nodes = [
        Node("RandomNormalLike-15", floats(count), mean=3.0, scale=2.0),
        Node("RandomUniform-15", shape=[count], low=-1.0, high=5.0, seed=7.0),
        Node("Bernoulli-15", np.full(count, 0.2, "f4"), dtype=onnx.TensorProto.INT32),
        Node("Multinomial-15", np.log([[1, 3]], dtype="f4"), sample_size=count),
        Node("Dropout-15", np.ones(count, "f4"), np.array(0.75, "f4"), np.array(True), outputs=2),
    ]
    model, feeds = make_model(nodes, is_symbolic=False)
    program = load(model, tmp_path)
    first, second = program(*feeds.values()), program(*feeds.values())
    moments = [(3, 2), (2, 3**0.5), (0.2, 0.4), (0.75, 0.433), (1, 3**0.5), (0.25, 0.433)]
    for values, (mean, deviation) in zip(first, moments, strict=True):
        assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=deviation / 20)
    np.testing.assert_array_equal(first[4], 4 * first[5])
    assert [np.array_equal(*pair) for pair in zip(first, second, strict=True)].count(True) == 1
    np.testing.assert_array_equal(first[1], second[1])


def test_trees_number_their_transforms_as_the_specification_does(tmp_path):
    """ONNX Runtime swaps the two."""
    trees = next(node for node in FAMILIES["features"] if node.op == "TreeEnsemble")
    model, feeds = make_model([trees] * 3, is_symbolic=False)
    for code, node in enumerate(model.graph.node):
        node.attribute.append(helper.make_attribute("post_transform", code))
    plain, softmax, logistic = load(model, tmp_path)(*feeds.values())
    assert_same(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), "softmax")
    assert_same(logistic, 1 / (1 + np.exp(-plain)), "logistic")


IMAGE, KERNEL = floats(1, 2, 4, 4), weight(2, 2, 3, 3)
DISPUTED_POOL = {"kernel_shape": [2, 2], "strides": [2, 2], "dilations": [2, 2]}
DISPUTED_POOL |= {"ceil_mode": 1, "count_include_pad": 1}
SEQUENCE = floats(2, 1, 3), weight(1, 4, 3), weight(1, 4, 4)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Add-14", floats(2), integers(0, 2, 2)), "operands of one dtype"),
        (Node("Div-14", integers(1, 5, 2), np.array([1, 0])), "divided by 0"),
        (Node("Conv-11", IMAGE, KERNEL, auto_pad="SAME"), "'auto_pad' must be one of NOTSET, "),
        (Node("Conv-11", IMAGE, KERNEL, pads=[1, 1]), "expected 4 items in 'pads'"),
        (Node("Conv-11", IMAGE, KERNEL, kernel_shape=[2, 2]), "the weight to have sizes"),
        (Node("MaxPool-12", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "stride must be positive"),
        (Node("AveragePool-19", IMAGE, **DISPUTED_POOL), "runtimes differ"),
        (Node("Resize-13", IMAGE), "either scales or sizes"),
        (Node("Resize-13", IMAGE, None, constant([1, 1, 0, 1], "f4")), "scale must be positive"),
        (Node("RNN-14", *SEQUENCE, activations=["Swish"]), "no activation 'swish'"),
        (Node("RNN-14", *SEQUENCE, None, np.array([3], "i4")), "no sequence has the length 3"),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_bad_nodes_are_errors(node, message, tmp_path):
    model, feeds = make_model([node], is_symbolic=False)
    with pytest.raises(rushlight.Error, match=message):
        load(model, tmp_path)(*feeds.values())
