"""Builds ONNX graphs node by node, and compares what they give with ONNX Runtime's results."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import EXECUTABLE
from onnx import helper, numpy_helper

import rushlight

RUNTIME = "com.microsoft"


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def compare(path, feeds, atol=1e-5, **options):
    """A few codes may be off by one, as they are when a sum's last bit decides a tie."""
    session = open_session(path)
    results = rushlight.load(path, **options)(*(feeds[each.name] for each in session.get_inputs()))
    results = results if isinstance(results, tuple) else [results]
    names = [each.name for each in session.get_outputs()]
    for name, result, expected in zip(names, results, session.run(None, feeds), strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
        if result.dtype in (np.uint8, np.int8):
            steps = abs(result.astype(int) - expected)
            assert steps.max() <= 1, name
            assert steps.mean() <= 0.02, name
        else:
            rtol = 1e-5 if result.dtype.kind == "f" else 0
            np.testing.assert_allclose(result, expected, rtol, atol, err_msg=name)


def lower(path, phase, *flags):
    """The text of the file's program at a phase of the pipeline."""
    opt = Path(EXECUTABLE).with_name("rushlight-opt")
    command = [opt, path, f"--rushlight-pipeline=to={phase}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def list_products(path):
    """The result's dtype for each matmul."""
    return re.findall(r"core\.matmul .*, (\w+)>$", lower(path, "optimized"), re.MULTILINE)


def list_forms(path):
    """The template of each launch."""
    return re.findall(r"core\.launch @rushlight\.([a-z]+)", lower(path, "kernels"))


class Graph:
    """Its outputs are the results that no node takes."""

    def __init__(self, opset=21):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], {}

    def floats(self, *sizes):
        return self.random.standard_normal(sizes, np.float32)

    def integers(self, least, greatest, *sizes, dtype=np.int32):
        return np.asarray(self.random.integers(least, greatest + 1, sizes), dtype)

    def input(self, array, **symbols):
        """`symbols` gives the axis of each named size."""
        name, sizes = f"input{len(self.inputs)}", list(array.shape)
        for symbol, axis in symbols.items():
            sizes[axis] = symbol
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, sizes))
        self.feeds[name] = array
        return name

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op, *operands, outputs=(0,), domain="", **attributes):
        """An operand is a name, a constant or None. `outputs` lists the places of those wanted."""
        node = f"{op}{len(self.nodes)}"
        names = [f"{node}_{place}" * (place in outputs) for place in range(max(outputs) + 1)]
        inputs = map(self._name, operands)
        self.nodes.append(helper.make_node(op, inputs, names, node, domain=domain, **attributes))
        return names[0] if len(names) == 1 else names

    def runtime_op(self, op, *operands, **keywords):
        return self.op(op, *operands, domain=RUNTIME, **keywords)

    def save(self, folder):
        taken = {"", *(name for node in self.nodes for name in node.input)}
        names = [name for node in self.nodes for name in node.output if name not in taken]
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "net", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(RUNTIME, 1)]
        path = folder / "graph.onnx"
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=11), path)
        return path

    def check(self, folder, **options):
        path = self.save(folder)
        compare(path, self.feeds, **options)
        return path
