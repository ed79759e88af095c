"""Turns whatever the user calls a model into a functional `ExportedProgram`."""

import collections
import contextlib
import functools
import inspect
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._errors import Error
from . import substitutes, trees
from .cache_arguments import CacheArguments
from .functional import find_parts, make_functional
from .sizes import get_expression, get_shape_env
from .subclasses import Part


@dataclass
class Captured:
    program: ExportedProgram
    # The conditions on its sizes that tracing assumed.
    assumptions: list[Any]
    # Its weights that come from tensor subclasses, by their names in the program.
    parts: dict[str, Part]
    caches: CacheArguments


def _wrap(function: Callable[..., Any]) -> torch.nn.Module:
    if isinstance(function, types.FunctionType):
        # The exporter records source lines only in functions of this name.
        code = function.__code__.replace(co_name="forward")
        renamed = types.FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        renamed.__kwdefaults__ = function.__kwdefaults__
        function = functools.wraps(function)(renamed)
    module = torch.nn.Module()
    # An attribute of the instance keeps the function's signature, which dynamic_shapes refers to.
    module.forward = function
    return module


def _make_real(example: Any) -> Any:
    """The inputs of a graph from AOTAutograd are fake, and may be symbolic."""

    def get_hint(number: Any) -> Any:
        is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        return number.node.hint if is_symbolic else number

    if not torch._subclasses.fake_tensor.is_fake(example):
        return get_hint(example)
    return torch.zeros(
        [get_hint(size) for size in example.shape], dtype=example.dtype, device=example.device
    )


def _find_examples(model: Any) -> list[Any]:
    if isinstance(model, torch.fx.GraphModule):
        placeholders = model.graph.find_nodes(op="placeholder")
        if all("val" in node.meta for node in placeholders):
            return [node.meta["val"] for node in placeholders]
    return []


@contextlib.contextmanager
def _explaining_failure(advice: str = "") -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # PyTorch's own use of a class that it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            yield
    except Exception as error:
        raise Error(f"torch.export cannot capture the model: {error}{advice}") from error


def _convert_script(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    from torch._export.converter import TS2EPConverter

    with _explaining_failure("\nnote: pass the nn.Module that this TorchScript was made from"):
        return TS2EPConverter(model, args, kwargs).convert()


def _arrange_examples(model: Any, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    # What a tokenizer or a processor gives is a `UserDict` of a model's keywords.
    if isinstance(args, collections.UserDict):
        return (), {**args, **(kwargs or {})}
    if args is None:
        args = [] if kwargs else _find_examples(model)
    args = args if isinstance(args, tuple | list) else (args,)
    opened = (dict(each) if isinstance(each, collections.UserDict) else each for each in args)
    return tuple(opened), dict(kwargs or {})


def _export(model: Any, caches: CacheArguments, dynamic_shapes: Any) -> ExportedProgram:
    args, kwargs = caches.examples
    trees.register_dataclasses((args, kwargs))
    seen: set[int] = set()

    def prepare(example: Any) -> Any:
        # The exporter takes a tensor that is given twice for one input.
        is_repeated = isinstance(example, torch.Tensor) and id(example) in seen
        seen.add(id(example))
        return _make_real(example.detach() if is_repeated else example)

    args, kwargs = pytree.tree_map(prepare, (args, kwargs))
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        if dynamic_shapes is not None:
            raise Error(
                "TorchScript takes no dynamic_shapes; pass the nn.Module that it was made from",
                "usage",
            )
        return _convert_script(model, args, kwargs)
    if not callable(model):
        raise Error(
            "expected an nn.Module, a function, an FX graph or an ExportedProgram, "
            f"but got a {type(model).__name__}",
            "usage",
        )
    module = model if isinstance(model, torch.nn.Module) else _wrap(model)
    hook = module.register_forward_hook(lambda _, __, result: trees.register_dataclasses(result))
    with hook, caches.converting(module), _explaining_failure():
        dynamic_shapes = caches.complete_shapes(module, dynamic_shapes)
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def _find_assumptions(examples: list[Any]) -> list[Any]:
    """Those about strides are left out, as a program takes its inputs in any layout."""

    def find_symbols(numbers: list[Any]) -> set[Any]:
        symbolic = (number for number in numbers if isinstance(number, torch.SymInt))
        return {symbol for number in symbolic for symbol in get_expression(number).free_symbols}

    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    sizes = examples + [size for tensor in tensors for size in tensor.shape]
    strides = [n for tensor in tensors for n in (*tensor.stride(), tensor.storage_offset())]
    symbolic = next((number for number in sizes if isinstance(number, torch.SymInt)), None)
    if symbolic is None:
        return []
    shapes, of_layout = get_shape_env(symbolic), find_symbols(strides) - find_symbols(sizes)
    conditions = dict.fromkeys(shapes.replace(guard.expr) for guard in shapes.guards)
    return [each for each in conditions if of_layout.isdisjoint(each.free_symbols)]


def capture(
    model: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> Captured:
    if inspect.isclass(model):
        raise Error(f"expected a model, but got the class {model.__name__}", "usage")
    if isinstance(model, ExportedProgram) and dynamic_shapes is not None:
        raise Error(
            "an ExportedProgram has its dynamic shapes; give them to torch.export.export", "usage"
        )
    substitutes.keep_lengths_symbolic()
    with torch.no_grad(), torch._guards.tracing(None), unset_fake_temporarily():
        is_exported = isinstance(model, ExportedProgram)
        given = ((), {}) if is_exported else _arrange_examples(model, args, kwargs)
        caches = CacheArguments(*given)
        program = model if is_exported else _export(model, caches, dynamic_shapes)
        examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
        parts = find_parts(program)
        with _explaining_failure():
            program = make_functional(program)
    return Captured(program, _find_assumptions(examples), parts, caches)
