"""`rushlight.compile` and `rushlight.export`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind

from .. import _native
from .._devices import to_host
from .._errors import Error
from .._interface import Interface, Tree
from .._program import Program
from .._settings import Path, ProgramFlags, add_weights, require_known, require_weight_mode
from . import cuda, devices, pipelines, subclasses, trees
from .building import CompileError, add_reproducer, compile_text, lower_text
from .capturing import Captured, capture
from .functional import identify
from .importer import Importer
from .sizes import Sizes, get_expression, get_shape_env
from .writer import Value


@dataclass
class _Imported:
    importer: Importer
    results: list[Value]
    interface: Interface


def _describe_parameters(program: ExportedProgram, inputs: list[InputSpec]) -> Tree:
    leaves = (
        Tree("constant", constant=spec.arg.value)
        if isinstance(spec.arg, ConstantArgument)
        else Tree()
        for spec in inputs
    )
    positional, named = trees.convert(program.call_spec.in_spec, leaves).children
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or []
    names = names[: len(positional.children)]
    names += [f"arg{number}" for number in range(len(names), len(positional.children))]
    return Tree("dict", positional.children + named.children, names + named.keys)


def _get_ranges(program: ExportedProgram) -> dict[Any, tuple[Any, Any]]:
    # PyTorch traces as if no size were 1, but lets its own exported programs take that size.
    return {
        symbol: (1 if bounds.lower == 2 else bounds.lower, bounds.upper)
        for symbol, bounds in program.range_constraints.items()
    }


def _find_size_names(program: ExportedProgram) -> dict[Any, str]:
    """The name of the `Dim` that each symbol stands for."""
    names: dict[Any, str] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        for size in example.shape if isinstance(example, torch.Tensor) else [example]:
            if isinstance(size, torch.SymInt):
                shapes = get_shape_env(size)
                for symbol in get_expression(size).free_symbols:
                    for source in shapes.var_to_sources.get(symbol, ()):
                        name = shapes.source_name_to_debug_name.get(source.name, "")
                        if name.isidentifier():
                            names.setdefault(symbol, name)
    # PyTorch may give one `Dim` several symbols, whose ranges need not be the same.
    return {symbol: name for name, symbol in {v: k for k, v in names.items()}.items()}


def _import(captured: Captured, weights: str) -> _Imported:
    program, assumptions, parts = captured.program, captured.assumptions, captured.parts
    signature, ranges = program.graph_signature, _get_ranges(program)
    cuda.retype_generator_states(program.graph)
    sizes = Sizes(ranges, _find_size_names(program))
    importer = Importer(sizes, torch.get_default_dtype(), program.state_dict)
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    by_target = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    destinations = {
        number: placeholders[by_target[spec.target]]
        for number, spec in enumerate(signature.output_specs)
        if spec.kind.name.endswith("_MUTATION") and spec.target
    }
    written = set(destinations.values())

    inputs = [spec for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    parameters = _describe_parameters(program, inputs)
    captured.caches.accept_in(parameters)
    names = iter(parameters.name_values())
    for spec in inputs:
        node = placeholders[spec.arg.name]
        if isinstance(spec.arg, ConstantArgument):
            node.meta.setdefault("val", spec.arg.value)
            importer.inputs.bind_number(node)
            continue
        importer.inputs.bind_argument(node, next(names), is_written=node in written)
        if isinstance(node.meta["val"], torch.SymInt):
            symbol = get_expression(node.meta["val"])
            if bounds := program.range_constraints.get(symbol):
                limits = (
                    (symbol >= bounds.lower, bounds.lower),
                    (symbol <= bounds.upper, bounds.upper),
                )
                assumptions = assumptions + [test for test, limit in limits if limit.is_Integer]

    first_keys: dict[object, str] = {}
    keys = {name: parts[name].path if name in parts else name for name in program.state_dict}
    for name, tensor in program.state_dict.items():
        first_keys.setdefault(identify(tensor), keys[name])
    for spec in signature.input_specs:
        node = placeholders[spec.arg.name]
        if spec.kind == InputKind.USER_INPUT:
            continue
        tensor = program.state_dict.get(spec.target, program.constants.get(spec.target))
        if not isinstance(tensor, torch.Tensor):
            raise Error(
                f"the model has an effect or an object ({node.name}) that is not supported",
                "unsupported",
            )
        is_keyed = spec.target in program.state_dict and spec.persistent is not False
        if is_keyed and weights == "arguments":
            name = keys[str(spec.target)]
            parameters.keys.append(name)
            parameters.children.append(Tree())
            importer.inputs.bind_argument(node, name, is_written=node in written)
        elif node.users or node in written:
            key = first_keys[identify(tensor)] if is_keyed else None
            part = parts.get(str(spec.target))
            if part and part.code_bits and node not in written:
                subclasses.take_packed_codes(node, part.code_bits)
                key, tensor = key and f"{key}.packed", subclasses.pack_codes(tensor, part.code_bits)
            importer.inputs.bind_weight(node, key, tensor, is_written=node in written)

    importer.sizes.require_ints_as_traced()
    for assumption in assumptions:
        importer.sizes.require(assumption)
    outputs = importer.run(program.graph_module)
    results, leaves = [], []
    for number, (spec, output) in enumerate(zip(signature.output_specs, outputs, strict=True)):
        if number in destinations:
            importer.inputs.write(destinations[number], output)
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise Error(f"an output of the kind {spec.kind.name} is not supported", "unsupported")
        elif isinstance(output, str):
            leaves.append(Tree("constant", constant=output))
        else:
            leaves.append(Tree())
            results.append(importer.get_result(output))
    result = trees.convert(program.call_spec.out_spec, iter(leaves))
    return _Imported(importer, results, Interface(parameters, result))


def translate_captured(captured: Captured) -> tuple[str, dict[str, torch.Tensor], Interface]:
    """Gives the text, the weights that it names by their keys, and the interface."""
    imported = _import(captured, "external")
    text = imported.importer.text
    return text.finish("main", imported.results), text.weights, imported.interface


def _find_gpu(program: ExportedProgram) -> str | None:
    """The one that its tensors are on, if any is."""
    tensors = devices.list_tensors(program.graph.nodes)
    gpus = sorted({str(each.device) for each in tensors if each.is_cuda})
    if len(gpus) > 1:
        raise Error(f"the model uses {' and '.join(gpus)}; choose one with device=", "usage")
    return gpus[0] if gpus else None


def compile_model(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    weights: str,
    flags: ProgramFlags,
) -> Program:
    require_known(flags, ProgramFlags.__annotations__)
    require_weight_mode(weights)
    captured = capture(model, args, kwargs, dynamic_shapes)
    if flags.get("device") is None and not flags.get("gpu"):
        flags = {**flags, "device": _find_gpu(captured.program)}
    imported = _import(captured, weights)
    try:
        session = compile_text(imported.importer.text.finish("main", imported.results), flags)
    except CompileError as error:
        raise add_reproducer(error) from None
    add_weights(session, imported.importer.text.weights)
    return pipelines.make_program(
        model,
        session,
        flags,
        imported.interface,
        embeds_weights=weights == "inline",
        constant_keys=imported.importer.text.constant_keys,
    )


def export_model(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    weights: str,
    externalize: Path | None,
    function: str,
    output_type: str,
    legal_ops: Sequence[str],
) -> str:
    require_weight_mode(weights)
    known = ("raw", "torch", "linalg-on-tensors", "stablehlo", "tosa")
    if output_type not in known:
        raise Error(f"output_type must be one of {known}, not {output_type!r}", "usage")
    if isinstance(legal_ops, str) or (legal_ops and output_type != "torch"):
        raise Error("backend_legal_ops is a list of names, and needs output_type='torch'", "usage")
    if externalize is not None and weights != "external":
        raise Error("externalize needs weights='external'", "usage")
    imported = _import(capture(model, args, kwargs, dynamic_shapes), weights)
    importer = imported.importer
    embedded = list(importer.text.weights) if weights == "inline" else importer.text.constant_keys
    text = importer.text.finish(function, imported.results, embedded)
    if output_type != "raw":
        text = lower_text(text, output_type, weights == "arguments", list(legal_ops))
    if externalize is not None:
        outside = {
            key: to_host(data) for key, data in importer.text.weights.items() if key not in embedded
        }
        _native.save_arrays(os.fspath(externalize), outside)
    return text
