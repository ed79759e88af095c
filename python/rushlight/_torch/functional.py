"""Rewrites an `ExportedProgram` so that it writes no tensor, and has only ops that are defined."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._export.utils import _is_cia_op
from torch._ops import HigherOrderOperator, OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._errors import Error
from . import decompositions, devices, subclasses, substitutes


def identify(tensor: torch.Tensor) -> object:
    """Equal for tied weights."""
    if tensor.is_meta or not tensor.numel() or is_traceable_wrapper_subclass(tensor):
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def find_parts(program: ExportedProgram) -> dict[str, subclasses.Part]:
    """The plain tensors that `make_functional` will put in the place of tensor subclasses."""
    return subclasses.find_exported_parts(program.constants | program.state_dict)


def _is_importable(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return decompositions.is_defined(node.target) and not node.target._schema.is_mutable
    return not isinstance(node.target, HigherOrderOperator)


def _list_graphs(program: ExportedProgram) -> Iterator[GraphModule]:
    return (each for each in program.graph_module.modules() if isinstance(each, GraphModule))


def _copy(program: ExportedProgram) -> ExportedProgram:
    """One whose graph and tables can be changed. It shares the weights."""
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    program._state_dict, program._constants = dict(program.state_dict), dict(program.constants)
    return program


def _find_tied_buffers(program: ExportedProgram) -> list[tuple[Any, str]]:
    """Each input that repeats a buffer, with the name of the first."""
    tensors, repeats = program.constants | program.state_dict, []
    first_names: dict[object, str] = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            first = first_names.setdefault(identify(tensors[spec.target]), spec.arg.name)
            repeats += [(spec, first)] * (first != spec.arg.name)
    return repeats


def _untie(program: ExportedProgram, repeats: list[tuple[Any, str]]) -> None:
    """PyTorch cannot make a graph functional if a buffer that it writes has two names.

    So the graph is made to use only the first, and the others get data of their own.
    """
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    for spec, first in repeats:
        node = nodes[spec.arg.name]
        node.replace_all_uses_with(nodes[first], lambda user: user.op != "output")
        node.meta["val"] = node.meta["val"].clone()
        table: Any = program.state_dict if spec.target in program.state_dict else program.constants
        table[spec.target] = table[spec.target].clone()


def _depends_on_settings(program: ExportedProgram) -> bool:
    nodes = (node for each in _list_graphs(program) for node in each.graph.nodes)
    return (
        torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.get_default_dtype() != torch.float32
        or any("autocast" in str(node.target) for node in nodes)
    )


def _make_steps(op: OpOverload) -> Callable[..., Any]:
    # PyTorch replaces the op's kernel while it decomposes.
    key = torch.DispatchKey.CompositeImplicitAutograd
    kernel = op.py_kernels.get(key) or functools.partial(op._op_dk, key)

    def run_steps(*args: Any, **kwargs: Any) -> Any:
        # The tracer's mode would turn this back into a call of the whole op.
        with torch._C.DisableTorchFunction():
            return kernel(*args, **kwargs)

    return run_steps


def _open_composite_ops(program: ExportedProgram) -> None:
    """Autocast and the default dtype act on the steps inside an op such as `einsum`.

    PyTorch would split it only after autocast has let it pass, so the graph calls the steps itself.
    """
    for module in _list_graphs(program):
        for node in module.graph.nodes:
            op, keys = node.target, torch.DispatchKey
            is_cuda = any(each.is_cuda for each in devices.list_tensors([node]))
            if (
                isinstance(op, OpOverload)
                and _is_cia_op(op)
                and not op.has_kernel_for_dispatch_key(
                    keys.AutocastCUDA if is_cuda else keys.AutocastCPU
                )
            ):
                node.target = _make_steps(op)


def _list_inputs(program: ExportedProgram) -> list[Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    return [node for spec, node in pairs if spec.kind == InputKind.USER_INPUT]


def _list_result_dtypes(program: ExportedProgram) -> list[torch.dtype]:
    outputs: Any = program.graph.output_node().args[0]
    pairs = zip(program.graph_signature.output_specs, outputs, strict=True)
    nodes = (x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT and isinstance(x, Node))
    return [node.meta["val"].dtype for node in nodes if torch.is_tensor(node.meta.get("val"))]


def make_functional(program: ExportedProgram) -> ExportedProgram:
    depends_on_settings = _depends_on_settings(program)
    is_plain = not depends_on_settings and not find_parts(program)
    if is_plain and all(map(_is_importable, program.graph.nodes)):
        return program
    expected = _list_result_dtypes(program)
    examples = [node.meta.get("val") for node in _list_inputs(program)]
    has_substitutes = substitutes.find_calls(program.graph_module, substitutes.FOR_EXPORT)
    if (repeats := _find_tied_buffers(program)) or depends_on_settings or has_substitutes:
        program = _copy(program)
        _untie(program, repeats)
        substitutes.substitute(program.graph_module, substitutes.FOR_EXPORT)
        if depends_on_settings:
            _open_composite_ops(program)
        for module in _list_graphs(program):
            module.recompile()
    # Given examples, PyTorch checks their sizes while it traces, and fails on an unused input.
    program = copy.copy(program)
    program._example_inputs = None
    program = program.run_decompositions(decompositions.get_for_export())
    for node, example in zip(_list_inputs(program), examples, strict=True):
        # PyTorch forgets the example of an input that is not used.
        if node.meta.get("val") is None:
            node.meta["val"] = example
    if (found := _list_result_dtypes(program)) != expected:
        raise Error(
            f"its results have the dtypes {expected}, but {found} once ops are decomposed",
            "unsupported",
        )
    return program
