"""Takes a `.pt2` file to Torch-dialect text."""

import dataclasses
import threading
import warnings
import zipfile
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges

from ..._errors import Error
from ..._interface import Interface
from ..capturing import Captured, capture
from ..exporting import translate_captured
from . import nesting
from .archive import Archive
from .expressions import read_guard
from .screening import Screen

# PyTorch's deserializer keeps its state in a global.
_deserializing = threading.Lock()


def _make_flat_call(signature: Any) -> Any:
    """PyTorch would write the keys of dicts and the names of parameters into source."""
    inputs = [0 for spec in signature.input_specs if spec.type in ("user_input", "constant_input")]
    outputs = [0 for spec in signature.output_specs if spec.type == "user_output"]
    in_spec = pytree.treespec_dumps(pytree.tree_structure((tuple(inputs), {})))
    out_spec = pytree.treespec_dumps(pytree.tree_structure(tuple(outputs)))
    return schema.ModuleCallEntry("", schema.ModuleCallSignature([], [], in_spec, out_spec))


def _deserialize(archive: Archive, data: Any, screen: Screen) -> ExportedProgram:
    safe = screen.copy_program(data)
    safe.graph_module.module_call_graph = [_make_flat_call(safe.graph_module.signature)]
    safe.verifiers = ["TRAINING"]
    # The graph is traced again, and must again be traced as if no size were 0 or 1.
    for symbol in screen.size_symbols & safe.range_constraints.keys():
        bounds = safe.range_constraints[symbol]
        if bounds.max_val is None or bounds.max_val > 2:
            bounds.min_val = max(bounds.min_val or 0, 2)
    stored = [archive.read_tensors(kind) for kind in ("weights", "constants")]
    if missing := [key for key in screen.weights if not any(key in table for table in stored)]:
        raise Error(f"the file is damaged: it lacks the weight '{missing[0]}'")
    # The order is the model's, which decides the key of tied weights.
    weights, constants = (
        {name: table[key] for key, name in screen.weights.items() if key in table}
        for table in stored
    )
    with _deserializing:
        return ExportedProgramDeserializer().deserialize(safe, weights, constants)


def _restore_ranges(program: ExportedProgram, ranges: Any, screen: Screen) -> None:
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in screen.size_symbols & ranges.keys():
            least = ranges[str(symbol)]["min_val"] or 0
            program.range_constraints[symbol] = ValueRanges(least, bounds.upper)


def _restore_keys(program: ExportedProgram, screen: Screen) -> None:
    keys = {name: key for key, name in screen.weights.items()}
    signature = program.graph_signature
    written = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    specs: list[Any] = [spec for spec in signature.output_specs if spec.kind in written]
    for spec in specs + signature.input_specs:
        spec.target = keys.get(spec.target, spec.target)
    program._state_dict = {keys.get(name, name): x for name, x in program.state_dict.items()}
    program._constants = {keys.get(name, name): x for name, x in program.constants.items()}


def _restore_call(captured: Captured, data: Any) -> None:
    """Puts back how inputs and results are nested, and what tracing assumed about the inputs."""
    program, module = captured.program, data["graph_module"]
    call, named_tuples = module["module_call_graph"][0], module["treespec_namedtuple_fields"]
    inputs = nesting.read_tree(call["signature"]["in_spec"], named_tuples)
    results = nesting.read_tree(call["signature"]["out_spec"], named_tuples)
    names = [str(name) for name in call["signature"]["forward_arg_names"] or ()]
    in_spec, out_spec = nesting.make_spec(inputs), nesting.make_spec(results)
    entry: Any = program.module_call_graph[0]
    flat = entry.signature
    if (
        in_spec.num_leaves != flat.in_spec.num_leaves
        or out_spec.num_leaves != flat.out_spec.num_leaves
    ):
        raise Error("the file is damaged: its tree specs do not fit its graph")
    entry.signature = dataclasses.replace(
        flat, in_spec=in_spec, out_spec=out_spec, forward_arg_names=names
    )

    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    examples = [node.meta.get("val") for spec, node in pairs if spec.kind == InputKind.USER_INPUT]
    for guard in data.get("guards_code", ()):
        condition = read_guard(guard, lambda path: examples[nesting.find_leaf(inputs, names, path)])
        if condition not in captured.assumptions:
            captured.assumptions.append(condition)


def _capture(path: str) -> Captured:
    screen = Screen()
    with zipfile.ZipFile(path) as file:
        archive = Archive(file)
        data = archive.read_program()
        program = _deserialize(archive, data, screen)
    captured = capture(program, None, None, None)
    # From here on, nothing makes Python source of the program.
    _restore_ranges(captured.program, data["range_constraints"], screen)
    _restore_keys(captured.program, screen)
    _restore_call(captured, data)
    return captured


def convert(path: str) -> tuple[str, dict[str, torch.Tensor], Interface]:
    """Gives the text, the weights that it names, and how its inputs and results are nested."""
    try:
        with torch.autocast("cpu", enabled=False), warnings.catch_warnings():
            # PyTorch's own use of a class that it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            return translate_captured(_capture(path))
    except Error as error:
        raise Error(f"{path}: {error}", error.kind) from error.__cause__
    except zipfile.BadZipFile as error:
        raise Error(f"{path}: the file is cut off or damaged: {error}") from None
    except MemoryError:
        raise Error(f"{path}: there is not enough memory to read it", "out_of_memory") from None
    except Exception as error:  # PyTorch meets a bad graph with an exception of any class.
        cause = error.__cause__ or error
        raise Error(
            f"{path}: the file is damaged, or PyTorch {torch.__version__} cannot read it: "
            f"{type(cause).__name__}: {cause!s:.500}"
        ) from error
