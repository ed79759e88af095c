"""Spells a TorchScript function as Torch-dialect text, branches and loops included."""

import json
import struct
import warnings

import torch
from harness import Program, snapshot, spell_type
from torch.utils._pytree import tree_leaves

PLAIN_TYPES = {
    "TensorType": "tensor",
    "IntType": "int",
    "FloatType": "float",
    "BoolType": "bool",
    "NoneType": "none",
    "StringType": "str",
    "NumberType": "number",
    "DeviceObjType": "Device",
    "AnyType": "any",
}
CONTAINERS = {
    "ListType": "list",
    "TupleType": "tuple",
    "DictType": "dict",
    "OptionalType": "optional",
}


def spell_bare_type(type_):
    if type_.kind() in PLAIN_TYPES:
        return PLAIN_TYPES[type_.kind()]
    return f"{CONTAINERS[type_.kind()]}<{', '.join(map(spell_bare_type, type_.containedTypes()))}>"


def names(values):
    return ", ".join(f"%v{value.unique()}" for value in values)


def types(values):
    return ", ".join(f"!torch.{spell_bare_type(value.type())}" for value in values)


def typed(values):
    return f"{names(values)} : {types(values)}" if values else ""


def spell_constant(value):
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"float 0x{struct.pack('>d', value).hex()}"
    kind = "device" if isinstance(value, torch.device) else type(value).__name__
    return f"{kind} {json.dumps(str(value) if kind == 'device' else value)}"


def spell_node(node):
    inputs, outputs, kind = list(node.inputs()), list(node.outputs()), node.kind()
    blocks = list(node.blocks())
    if kind == "prim::Constant":
        return f"torch.constant.{spell_constant(node.output().toIValue())}"
    if kind == "prim::If":
        first, second = (
            f"{{\n{spell_block(block)}torch.prim.If.yield {typed(list(block.outputs()))}\n}}"
            for block in blocks
        )
        return f"torch.prim.If {names(inputs)} -> ({types(outputs)}) {first} else {second}"
    signature = f"({types(inputs)}) -> ({types(outputs)})"
    if kind == "prim::Loop":
        condition, *carried = blocks[0].outputs()
        parameters = ", ".join(f"{names([each])}: {types([each])}" for each in blocks[0].inputs())
        return (
            f"torch.prim.Loop {names(inputs[:2])}, init({names(inputs[2:])}) {{\n"
            f"^bb0({parameters}):\n{spell_block(blocks[0])}"
            f"torch.prim.Loop.condition {names([condition])}, iter({typed(carried)})\n"
            f"}} : {signature}"
        )
    if kind == "prim::ListConstruct":
        return f"torch.prim.ListConstruct {names(inputs)} : {signature}"
    if kind == "prim::DictConstruct":
        entries = f"keys({typed(inputs[::2])}) values({typed(inputs[1::2])})"
        return f"torch.prim.DictConstruct {entries} -> {types(outputs)}"
    name = kind if node.schema() == "(no schema)" else node.schema().partition("(")[0]
    return f'torch.operator "torch.{name.replace("::", ".")}"({names(inputs)}) : {signature}'


def spell_block(block):
    lines = []
    for node in block.nodes():
        results = names(node.outputs())
        lines.append(f"{results}{' = ' if results else ''}{spell_node(node)}\n")
    return "".join(lines)


def spell_function(function, inputs, dynamic):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph = torch.jit._script.script(function).inlined_graph
    parameters = []
    for value, given in zip(graph.inputs(), inputs, strict=True):
        bound = ""
        if isinstance(given, torch.Tensor):
            sizes = ["?" if axis < dynamic else size for axis, size in enumerate(given.shape)]
            bound = f" {{torch.type_bound = !torch.tensor{spell_type(given, sizes)}}}"
        parameters.append(f"{names([value])}: {types([value])}{bound}")
    results = list(graph.outputs())
    header = f"func.func @main({', '.join(parameters)}) -> {types(results)} {{\n"
    return f"{header}{spell_block(graph)}return {typed(results)}\n}}\n"


def as_input(value):
    if isinstance(value, torch.Tensor):
        return snapshot(value)
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


class Script(Program):
    """A function and its inputs, whose first `dynamic` sizes are declared as unknown."""

    def __init__(self, function, *inputs, dynamic=0, scripted=None):
        self.function, self.given = function, inputs
        self.text = spell_function(scripted or function, inputs, dynamic)
        self.inputs, self.weights, self.origins = [as_input(each) for each in inputs], {}, {}

    def check(self, **tolerances):
        live = [snapshot(each) if isinstance(each, torch.Tensor) else each for each in self.given]
        self.results = tree_leaves(self.function(*live))
        self.live_inputs = [as_input(each) for each in live]
        self.compare(**tolerances)
        self.compare("-O0", **tolerances)

    def get_error(self):
        done, _ = self.run()
        assert done.returncode == 1, done.stderr
        return done.stderr
