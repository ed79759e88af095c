"""Small ONNX models that between them use each part of the format. They seed the fuzzer too."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

_random = np.random.default_rng(0)
# The first has enough elements to be a weight, and the second few enough to be compiled in.
WEIGHT = _random.standard_normal((40, 32)).astype("f4")
BIAS = _random.standard_normal(32).astype("f4")
ROWS = _random.standard_normal((3, 40)).astype("f4")


def declare(name, sizes=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, sizes)


def make_model(nodes, inputs, outputs, initializers=(), functions=(), opset=18, **fields):
    """An output may be a bare name, and the initialisers a dict of arrays."""
    if isinstance(initializers, dict):
        initializers = [numpy_helper.from_array(each, name) for name, each in initializers.items()]
    outputs = [declare(each) if isinstance(each, str) else each for each in outputs]
    graph = helper.make_graph(nodes, "net", inputs, outputs, initializers, **fields)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def make_linear():
    nodes = [
        make_node("MatMul", ["x:0", "fc/weight"], ["/fc/product"], name="/fc/MatMul"),
        make_node("Add", ["/fc/product", "fc.bias"], ["y"], name="/fc/Add"),
    ]
    inputs, outputs = [declare("x:0", ["batch", 40])], [declare("y", ["batch", 32])]
    return make_model(nodes, inputs, outputs, {"fc/weight": WEIGHT, "fc.bias": BIAS})


def refer(node, attribute, to, kind=onnx.AttributeProto.FLOAT):
    node.attribute.append(onnx.AttributeProto(name=attribute, ref_attr_name=to, type=kind))
    return node


def make_function(name, nodes, opset=18, **fields):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **fields)


def call(function, source, result, **attributes):
    return make_node(function, [source], [result], domain="local", **attributes)


def make_functions():
    """For x below 0, its outputs are x times 0.5, 0.25, 0.01, 0.125 and -1."""
    leak = refer(make_node("LeakyRelu", ["a"], ["b"]), "alpha", "slope")
    functions = [
        make_function("Leak", [leak], attribute_protos=[helper.make_attribute("slope", 0.25)]),
        make_function("Bare", [leak], attributes=["slope"]),
        make_function("Outer", [refer(call("Leak", "a", "b"), "slope", "k")], attributes=["k"]),
        make_function("Leak", [make_node("Neg", ["a"], ["b"])], overload="other"),
    ]
    nodes = [
        call("Leak", "x", "given", slope=0.5),
        call("Leak", "x", "default"),
        call("Bare", "x", "absent"),
        call("Outer", "x", "passed_on", k=0.125),
        call("Leak", "x", "overloaded", overload="other"),
    ]
    outputs = [node.output[0] for node in nodes]
    return make_model(nodes, [declare("x", [2])], outputs, functions=functions)


def make_branches():
    """relu(x) + 1 or relu(x) * 2. The nodes are out of order, and the branches repeat names."""

    def make_branch(op, value):
        constant = numpy_helper.from_array(np.full(2000, value, "f4"), "c")
        return helper.make_graph(
            [make_node(op, ["r", "c"], ["y"])], op, [], [declare("y")], [constant]
        )

    branches = {"then_branch": make_branch("Add", 1), "else_branch": make_branch("Mul", 2)}
    nodes = [make_node("If", ["flag"], ["y"], **branches), make_node("Relu", ["x"], ["r"])]
    return make_model(nodes, [declare("flag", [], TensorProto.BOOL), declare("x", [1])], ["y"])


def make_sparse():
    """Both outputs are [[0, 5, 0], [0, 0, 7]]."""

    def make(name, indices):
        values = numpy_helper.from_array(np.array([5, 7], "f4"), name)
        return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])

    node = make_node("Constant", [], ["flat"], sparse_value=make("", [1, 5]))
    return make_model([node], [], ["flat", "s"], sparse_initializer=[make("s", [[0, 1], [1, 2]])])


def make_typed_data(dtype, count):
    """A constant in the field of its type, and not as raw data. It gives 0, 1, 0, 1 and so on."""
    tensor = helper.make_tensor("c", dtype, [count], np.arange(count) % 2)
    assert not tensor.raw_data
    return make_model([make_node("Cast", ["c"], ["y"], to=1)], [], ["y"], [tensor], opset=25)


def list_samples():
    yield from [make_linear(), make_functions(), make_branches(), make_sparse()]
    for dtype in (TensorProto.BOOL, TensorProto.INT4, TensorProto.FLOAT6E2M3, TensorProto.UINT32):
        yield make_typed_data(dtype, 7)
