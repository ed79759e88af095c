"""Nodes of ONNX's arithmetic ops that its own cases leave out: older opsets, other dtypes,
combinations of attributes, and awkward values."""

import dataclasses
import itertools

import numpy as np
from onnx.numpy_helper import from_array

FAMILIES = {}
_random = np.random.default_rng(0)
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, -2.5, 30, -30, 100, np.inf, -np.inf, np.nan], "f4")


@dataclasses.dataclass
class Constant:
    """An input that is an initialiser."""

    array: np.ndarray


class Node:
    """`Node("Add-7", a, b)`. An input is an array, a Constant or None."""

    def __init__(self, name, *inputs, outputs=1, domain="", **attributes):
        self.op, opset = name.split("-")
        self.domain = domain
        self.opset, self.inputs, self.outputs = int(opset), inputs, outputs
        self.attributes = {key: value for key, value in attributes.items() if value is not None}

    def __repr__(self):
        arrays = [getattr(each, "array", each) for each in self.inputs if each is not None]
        types = ", ".join(f"{each.dtype}{list(each.shape)}" for each in arrays)
        return f"{self.op}-{self.opset}({types}) {self.attributes}"


def family(function):
    FAMILIES[function.__name__] = list(function())


def floats(*sizes, dtype="f4"):
    return np.asarray(_random.standard_normal(sizes), dtype)


def integers(low, high, *sizes, dtype="i8"):
    return np.asarray(_random.integers(low, high, sizes), dtype)


def constant(values, dtype="i8"):
    return Constant(np.asarray(values, dtype))


def weight(*sizes):
    return Constant(floats(*sizes) * np.float32(0.5))


def grid(**choices):
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


@family
def elementwise():
    for dtype in ("i1", "u1", "i4", "i8"):
        a = integers(-9, 99, 3, 7, dtype=dtype)
        b = np.array([3, -4, 1, 7, -2, 5, -1]).astype(dtype)
        for op in ("Add-14", "Sub-14", "Mul-14", "Div-14", "Mod-13", "Max-13", "Less-13"):
            yield Node(op, a, b)
        yield Node("Mod-10", a, b, fmod=1)
    for dtype in ("f2", "f8"):
        a, b = floats(3, 1, 5, dtype=dtype), floats(4, 1, dtype=dtype)
        yield from (Node(op, a, b) for op in ("Div-7", "Sum-8", "Min-12", "GreaterOrEqual-16"))
        yield Node("Mod-13", a, b, fmod=1)
    for op in ("Max-13", "Min-13", "Mul-7", "Equal-11", "LessOrEqual-12", "Pow-7", "PRelu-9"):
        yield Node(op, np.tile(SPECIAL, (12, 1)), SPECIAL[:, None])
    yield Node("Mean-8", floats(2, 3), floats(3), floats(1))
    yield Node("Add-7", floats(0, 3), floats(3))
    for exponent in (2, 3, 0.5, -1, 1.7):
        yield Node("Pow-12", abs(floats(5)), constant([[exponent]], "f4"))
    yield Node("Pow-13", integers(-4, 5, 9), constant(3))
    yield Node("Pow-13", integers(1, 50, 9, dtype="i4"), constant(0.5, "f4"))
    yield Node("Pow-15", floats(9), integers(-3, 4, 9))
    x = floats(3, 9)
    yield from (Node("Clip-7", x, **each) for each in grid(min=[None, -0.5], max=[None, 0.25]))
    yield Node("Clip-11", x, None, constant(0.25, "f4"))
    yield Node("Clip-12", integers(-9, 9, 9), np.array(3), np.array(-3))


@family
def activations():
    plain = "Abs Neg Sign Floor Round Reciprocal Sqrt Exp Log Erf Tanh Atan Asinh Relu Sigmoid"
    for op in (*plain.split(), "Softplus", "Elu", "Selu", "Celu", "HardSigmoid", "LeakyRelu"):
        yield Node(f"{op}-13", SPECIAL)
    x = floats(2, 3, 4, 5) * 3
    yield Node("Selu-7", x, alpha=0.5, gamma=2.0)
    yield Node("HardSigmoid-7", x, alpha=0.3, beta=0.1)
    yield Node("ThresholdedRelu-10", x, alpha=-0.5)
    yield Node("Shrink-9", integers(-9, 9, 20, dtype="i4"), bias=1.5, lambd=2.5)
    yield Node("PRelu-7", x, weight(3, 1, 1))
    for op, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
        yield from (Node(f"{op}-{opset}", x, axis=axis) for axis in (None, 0, -2))
    yield Node("Softmax-13", floats(0, 4))
    yield Node("Hardmax-13", np.array([[1, 3, 3], [2, 2, 2]], "f4"))


@family
def reductions():
    x, whole = floats(3, 4, 5), integers(-9, 9, 3, 4, 5, dtype="i4")
    for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
        op = f"Reduce{kind}"
        yield Node(f"{op}-7", x, keepdims=0)
        yield Node(f"{op}-11", whole, axes=[-1])
        yield Node(f"{op}-18", x, constant([2, 0]), keepdims=0)
        yield Node(f"{op}-18", x, constant([]), noop_with_empty_axes=1)
        yield Node(f"{op}-18", floats(0, 4), constant([1]))
    yield Node("ReduceSum-13", x, np.array([-2]))
    yield Node("ReduceSum-13", floats())
    yield Node("ReduceLogSum-13", abs(x), axes=[1])
    ties = integers(0, 3, 4, 6, 5).astype("f4")
    for op in ("ArgMax-12", "ArgMin-12"):
        yield from (Node(op, ties, **each) for each in grid(axis=[0, -1], select_last_index=[0, 1]))
    for each in grid(exclusive=[0, 1], reverse=[0, 1]):
        yield Node("CumSum-11", whole, constant(-2), **each)
    yield Node("CumSum-14", x, np.array(2, "i4"))
    yield Node("TopK-7", ties, outputs=2, k=3, axis=1)
    yield Node("TopK-10", ties, np.array([4]), outputs=2)
    yield Node("TopK-11", whole, constant([2]), outputs=2, axis=0, largest=0)
    yield Node("TopK-11", x, constant([0]), outputs=2)
    for each in grid(axis=[None, 0, -1], sorted=[0, 1]):
        yield Node("Unique-11", integers(0, 2, 9, 2, 7)[:, :1, :3].astype("f4"), outputs=4, **each)


@family
def products():
    for a, b in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 0), (0, 2))]:
        yield Node("MatMul-9", floats(*a), floats(*b))
    yield Node("MatMul-13", integers(-9, 9, 2, 3, 4), integers(-9, 9, 4))
    yield Node("MatMul-13", floats(2, 5, 40), weight(40, 33))
    for c in (floats(), floats(4), floats(4, 1), None):
        yield Node(
            "Gemm-11", floats(6, 4), weight(4, 6), c, transA=1, transB=1, alpha=0.5, beta=2.0
        )
    for equation in ("bij, bjk", "...ij,...kj->...ki", "bii,bjj->b", "Bij,Bjk"):
        yield Node("Einsum-12", floats(2, 3, 3), floats(2, 3, 3), equation=equation)
    yield Node("Einsum-12", integers(-9, 9, 3, 4, dtype="i4"), equation="ij->j")
    yield Node("Det-11", floats(2, 4, 4))


@family
def convolutions():
    x = floats(2, 4, 9, 8)
    paddings = [{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    for padding, strides in itertools.product(
        [*paddings, {"pads": [0, 2, 1, 3]}], ([1, 1], [2, 3])
    ):
        yield Node("Conv-11", x, weight(6, 2, 2, 3), weight(6), group=2, strides=strides, **padding)
        yield Node("ConvTranspose-11", x, weight(4, 3, 3, 4), weight(3), strides=strides, **padding)
    yield Node("Conv-7", x, weight(4, 1, 3, 3), group=4, pads=[0, 0, 1, 1], strides=[2, 2])
    yield Node("Conv-7", floats(1, 16, 9, 9), weight(16, 16, 3, 3), pads=[2, 0, 0, 1])
    yield Node("Conv-7", x, floats(3, 4, 1, 1), auto_pad="SAME_UPPER", strides=[3, 3])
    yield Node("Conv-11", floats(1, 3, 20), weight(5, 3, 3), dilations=[3], pads=[6, 0])
    yield Node("Conv-11", floats(1, 2, 4, 5, 6), weight(3, 2, 2, 2, 3), pads=[1, 0, 0, 0, 1, 2])
    yield Node("Conv-11", floats(0, 4, 9, 8), weight(3, 4, 3, 3))
    for each in (
        {"output_shape": [18, 17]},
        {"output_shape": [16, 15], "auto_pad": "SAME_UPPER"},
        {"output_shape": [20, 18]},
        {"output_padding": [1, 0], "pads": [3, 0, 0, 4], "group": 2},
        {"dilations": [2, 1], "output_padding": [1, 1], "pads": [1, 0, 2, 0]},
    ):
        yield Node("ConvTranspose-11", x, weight(4, 2, 3, 3), strides=[2, 2], **each)
    yield Node("ConvTranspose-7", floats(1, 4, 7), weight(4, 1, 16), strides=[8], pads=[4, 4])
    sizes = constant([5, 6]), constant([2, 3])
    yield Node(
        "Col2Im-18", floats(2, 12, 8), *sizes, pads=[1, 0, 0, 2], strides=[3, 1], dilations=[1, 2]
    )


@family
def pools():
    x = floats(2, 3, 9, 8)
    windows = [
        {"kernel_shape": [3, 2], "pads": [2, 0, 1, 1]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [3, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "strides": [2, 3], "dilations": [3, 2], "pads": [1, 0, 1, 1]},
        {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"kernel_shape": [4, 3], "strides": [2, 1], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "VALID"},
    ]
    for order, window in enumerate(windows):
        yield Node("MaxPool-12", x.round(), outputs=2, storage_order=order % 2, **window)
        yield Node("AveragePool-19", x, **window)
        yield Node("AveragePool-19", x, count_include_pad=1, **window)
        yield Node("LpPool-18", x, p=1 + order % 3, **window)
    yield Node("MaxPool-7", floats(1, 2, 11), kernel_shape=[3], strides=[2])
    yield Node("MaxPool-12", integers(-128, 0, 1, 2, 5, 5, dtype="i1"), **windows[0])
    yield Node("AveragePool-7", floats(1, 2, 4, 5, 6), kernel_shape=[2, 3, 2], pads=[1] * 6)
    yield from (Node(f"Global{kind}Pool-7", floats(2, 3, 5)) for kind in ("Max", "Average", "Lp"))
    places = _random.permutation(2 * 4 * 6)[:12].reshape(1, 2, 2, 3)
    yield Node("MaxUnpool-9", floats(1, 2, 2, 3), places, kernel_shape=[2, 2], strides=[2, 2])


@family
def normalizations():
    x, variance = floats(2, 6, 4, 5) + 1, abs(floats(6))
    for opset in (7, 9, 15):
        yield Node(f"BatchNormalization-{opset}", x, weight(6), weight(6), weight(6), variance)
    each = floats(6, 4, 5)
    yield Node("BatchNormalization-7", x, each, each, each, abs(each), spatial=0)
    parameters = floats(6), floats(6), floats(6), variance
    yield Node("BatchNormalization-14", x, *parameters, outputs=3, training_mode=1, momentum=0.7)
    yield Node("InstanceNormalization-7", floats(2, 6, 9), weight(6), weight(6), epsilon=0.1)
    yield Node("GroupNormalization-21", x, weight(6), weight(6), num_groups=3)
    yield Node("LayerNormalization-17", x, weight(4, 5), weight(5), outputs=3, axis=2)
    yield Node("LayerNormalization-17", x.astype("f2"), floats(5, dtype="f2"))
    yield Node("RMSNormalization-23", x, weight(5), axis=-2)
    yield Node("MeanVarianceNormalization-13", x, axes=[1, 3])
    yield from (Node("LpNormalization-7", x * (x[:1, :1] > 1), axis=1, p=p) for p in (1, 2))
    yield Node("LRN-7", x, size=3, alpha=0.5, beta=0.6, bias=2.0)


@family
def resizing():
    x = floats(1, 2, 6, 7)
    transforms = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    targets = [
        (constant([1, 1, 2, 3], "f4"),),
        (constant([1, 1, 0.7, 1.3], "f4"),),
        (None, constant([1, 2, 1, 10])),
        (None, constant([1, 2, 12, 7])),
    ]
    roundings = itertools.cycle(["round_prefer_floor", "floor", "round_prefer_ceil", "ceil", None])
    for transform, target in itertools.product(transforms, targets):
        common = {"coordinate_transformation_mode": transform}
        yield Node("Resize-19", x, None, *target, nearest_mode=next(roundings), **common)
        yield Node("Resize-19", x, None, *target, mode="linear", **common)
    for each in grid(mode=["linear", "cubic"], antialias=[0, 1], exclude_outside=[0, 1]):
        if each["mode"] == "cubic" or each["antialias"] or not each["exclude_outside"]:
            yield Node("Resize-18", x, None, *targets[1], **each)
            yield Node("Resize-18", x, None, None, constant([3, 4]), axes=[3, 2], **each)
    for policy in ("not_larger", "not_smaller"):
        sizes = constant([9, 4])
        yield Node("Resize-18", x, None, None, sizes, axes=[2, 3], keep_aspect_ratio_policy=policy)
    empty = constant([], "f4")
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    yield Node("Resize-11", x, empty, empty, np.array([1, 2, 4, 9]), **mode)
    region = constant([0, 0, 0.2, -0.3, 1, 1, 1.1, 0.8], "f4")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    yield Node("Resize-13", x, region, None, constant([1, 2, 8, 5]), mode="linear", **crop)
    yield Node("Resize-13", x, None, constant([1, 2, 1.5, 1], "f4"), mode="linear")
    yield Node("Resize-13", integers(0, 255, 2, 5, dtype="u1"), None, constant([2, 0.6], "f4"))
    for mode in ("nearest", "linear"):
        yield Node("Upsample-7", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        yield Node("Upsample-9", x, np.array([1, 1, 2.5, 2], "f4"), mode=mode)
        yield Node("Resize-10", x, constant([1, 1, 0.6, 1.4], "f4"), mode=mode)
    for each in grid(mode=["bilinear", "nearest"], padding_mode=["zeros", "border", "reflection"]):
        yield Node("GridSample-16", x, floats(1, 3, 4, 2), **each)
    yield Node("AffineGrid-20", floats(2, 2, 3), constant([2, 1, 4, 5]))


@family
def detection():
    corners = _random.uniform(0, 10, (2, 60, 4)).astype("f4")
    scores = _random.uniform(0, 1, (2, 3, 60)).astype("f4").round(1)
    for limit, overlap, least in [(2**63 - 1, 0.3, None), (4, 0.1, 0.5), (9, 0.5, 2), (0, 0.5, 0)]:
        threshold = None if least is None else np.array([least], "f4")
        inputs = corners, scores, constant([limit]), constant([overlap], "f4"), threshold
        yield from (Node("NonMaxSuppression-11", *inputs, center_point_box=c) for c in (0, 1))
    # The first boxes that are tried fill the limit only with the looser threshold.
    for overlap in (0.0, 0.9):
        yield Node(
            "NonMaxSuppression-11", corners, scores, constant([6]), constant([overlap], "f4")
        )
    yield Node("NonMaxSuppression-10", corners, scores, np.array([5]))
    yield Node("NonMaxSuppression-11", corners[:, :0], scores[..., :0], constant([5]))
    x = floats(2, 3, 8, 9)
    regions = np.array([[0, 0, 15, 13], [3.3, 2.1, 3.9, 9], [-6, 8, 7, 25]], "f4")
    common = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for opset, each in itertools.product(
        (10, 16), grid(mode=["avg", "max"], sampling_ratio=[0, 2])
    ):
        yield Node(f"RoiAlign-{opset}", x, regions, np.array([1, 0, 1]), **common, **each)
    yield Node("RoiAlign-16", x, regions[:0], integers(0, 1, 0), **common)
    numbered = np.hstack([np.array([[1], [0], [1]], "f4"), regions])
    yield Node("MaxRoiPool-7", x, numbered, pooled_shape=[2, 3], spatial_scale=0.5)


@family
def recurrent():
    lengths = np.array([3, 0, 2], "i4")
    for op, gates, states in (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)):
        for direction, count in (("reverse", 1), ("bidirectional", 2)):
            inputs = floats(3, 3, 5), weight(count, gates * 4, 5), weight(count, gates * 4, 4)
            rest = [
                weight(count, gates * 8),
                lengths,
                *(floats(count, 3, 4) for _ in range(states)),
            ]
            common = {"outputs": 1 + states, "hidden_size": 4, "direction": direction}
            yield Node(f"{op}-7", *inputs, **common)
            yield Node(f"{op}-14", *inputs, *rest, clip=0.8, **common)
        if op == "GRU":
            yield Node("GRU-14", *inputs, *rest, linear_before_reset=1, **common)
    yield Node("LSTM-14", *inputs, *rest, weight(2, 12), input_forget=1, **common)
    names = ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Affine"]
    numbers = {"activation_alpha": [0.3, 0.1, 0.7, 0.9], "activation_beta": [0.4, 1.5, 0.2]}
    yield Node("LSTM-14", *inputs, activations=names, **numbers, **common)


@family
def signals():
    for parts, inverse, length in [(1, 0, 9), (2, 0, 4), (2, 1, 8)]:
        yield Node("DFT-17", floats(2, 6, 3, parts), constant(length), inverse=inverse)
    yield Node("DFT-20", floats(2, 3, 7, 1), onesided=1)
    yield Node("STFT-17", floats(2, 40, 1), constant(5), weight(16))
    yield Node("STFT-17", floats(2, 40), constant(5), weight(20), constant(20))
    yield Node("STFT-17", floats(1, 40, 2), constant(7), None, constant(12), onesided=0)
    for kind, periodic in itertools.product(("Hann", "Hamming", "Blackman"), (0, 1)):
        yield Node(f"{kind}Window-17", np.array(11), periodic=periodic)
    edges = constant(20, "f4"), constant(7600, "f4")
    yield Node("MelWeightMatrix-17", constant(40), constant(400), constant(16000), *edges)


@family
def rearrangements():
    x = floats(2, 8, 4, 6)
    yield Node("DepthToSpace-7", x, blocksize=2)
    yield Node("DepthToSpace-11", x, blocksize=2, mode="CRD")
    yield Node("SpaceToDepth-7", x, blocksize=2)
    yield Node("CenterCropPad-18", x, constant([9, 3]), axes=[-1, 1])
    yield Node("ReverseSequence-10", x, np.array([5, 0]), batch_axis=0, time_axis=1)
    yield Node("OneHot-11", integers(-7, 7, 3, 4), constant(5), np.array([-1, 2], "f4"), axis=-2)
    yield Node("OneHot-9", integers(0, 5, 4), np.array([5]), constant([0, 1]), axis=0)
    yield from (Node("EyeLike-9", floats(3, 5), k=k, dtype=7) for k in (-1, 9))
    yield from (Node("Trilu-14", x, np.array(-1), upper=upper) for upper in (0, 1))
    yield Node("Dropout-10", x)
    yield Node("Dropout-13", x, np.array(0.5, "f4"), constant(False, "?"), outputs=2)


@family
def losses():
    scores, labels = floats(4, 5, 3), integers(0, 5, 4, 3)
    for each in grid(reduction=["none", "mean", "sum"], ignore_index=[None, 2]):
        yield Node("SoftmaxCrossEntropyLoss-13", scores, labels, abs(floats(5)), outputs=2, **each)
    yield Node("NegativeLogLikelihoodLoss-13", scores, labels)


@family
def features():
    x, domain = floats(9, 3), {"domain": "ai.onnx.ml"}
    yield Node("Scaler-1", x, offset=[1.0, 2.0, 3.0], scale=[0.5, -1.0, 2.0], **domain)
    yield from (Node("Normalizer-1", x, norm=norm, **domain) for norm in ("MAX", "L1", "L2"))
    yield Node("ArrayFeatureExtractor-1", floats(5), np.array([4, 0]), **domain)
    trees = {
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 2, 1],
        "nodes_modes": from_array(np.array([0, 3, 1], "u1")),
        "nodes_splits": from_array(np.array([0.2, -0.3, 0], "f4")),
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 4],
        "nodes_falseleafs": [1, 1, 1],
        "leaf_targetids": [0, 1, 0, 0, 1],
        "leaf_weights": from_array(floats(5)),
        "n_targets": 2,
    }
    gaps = np.where(x > 1, np.nan, x)
    for aggregation in range(4):
        yield Node("TreeEnsemble-5", gaps, **trees, aggregate_function=aggregation, **domain)
    pool = {
        "pool_int64s": [0, 2, 1, 1, 2, 0],
        "ngram_counts": [0, 2],
        "ngram_indexes": [0, 1, 2, 3],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    for mode in ("IDF", "TFIDF"):
        weighting = {"mode": mode, "weights": [0.5, 1.0, 2.0, 3.0]}
        yield Node("TfIdfVectorizer-9", integers(0, 3, 2, 8), **pool, **lengths, **weighting)
