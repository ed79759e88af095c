"""Describes all that decides what a graph from Dynamo is compiled to, as the key of its entry.

A graph gets a key only if all of its parts are known to have a faithful description. So none of
them is code of the user's, which could change under the same name.
"""

import functools
import hashlib
import os
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import check_node_safe
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config as shapes_config
from torch.utils import _pytree as pytree

from .. import _native
from . import cuda
from .layout import get_hint
from .places import find_module, find_place
from .runner import Settings

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, FakeTensor)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# The `repr` of these says all about them.
_LITERALS = (
    *(bool, int, float, complex, str, types.NoneType, types.EllipsisType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# SymPy prints slowly, and a graph has few distinct sizes.
_print = functools.lru_cache(4096, typed=True)(str)


class UncacheableError(Exception):
    """Its message says why a graph is not kept."""


@functools.cache
def _describe_software() -> str:
    # A release has one version, but a checkout changes under it.
    package, sources = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.glob("*.py"), *package.glob("_torch/*.py")]):
        sources.update(path.read_bytes())
    versions = sys.version, torch.__version__, torch.version.git_version
    return f"{versions} {_native.describe_build_and_host()} {sources.hexdigest()}"


def _describe_modes() -> list[Any]:
    """The state of PyTorch on which AOTAutograd's trace depends."""
    if (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
    ):
        raise UncacheableError("it runs inside a transform or a dispatch mode")
    return [
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch._C._is_any_autocast_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_autocast_dtype("cpu"),
        torch.get_default_device(),
        torch.are_deterministic_algorithms_enabled(),
        torch._C._get_deterministic_fill_uninitialized_memory(),
        torch.backends.mkldnn.enabled,
        # These choose the CPU's attention too.
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
        torch._C._get_math_sdp_allow_fp16_bf16_reduction(),
        torch._functorch.config.save_config_portable(),
        shapes_config.save_config_portable(),  # type: ignore[attr-defined]
    ]


def _describe_gpus(module: GraphModule) -> list[Any]:
    examples = pytree.tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    gpus = {each.device for each in examples if isinstance(each, torch.Tensor) and each.is_cuda}
    return list(map(cuda.describe_settings, sorted(gpus, key=str)))


def _get_layout(tensor: torch.Tensor) -> list[Any]:
    return [*tensor.shape, *tensor.stride(), tensor.storage_offset()]


def _describe_example(example: Any) -> Any:
    if isinstance(example, _SYMBOLIC):
        return _print(example.node.expr)
    if not isinstance(example, torch.Tensor):
        return example if type(example) in _LITERALS else type(example)
    is_dense = example.layout == torch.strided and not example.is_nested
    if (
        type(example) not in _PLAIN_TENSORS
        or not is_dense
        or not (example.is_cpu or example.is_cuda)
    ):
        raise UncacheableError("it has a tensor that is not a plain one on the CPU or a GPU")
    flags = example.requires_grad, example.is_conj(), example.is_neg(), example.device
    return example.dtype, flags, list(map(_describe_example, _get_layout(example)))


def _describe_function(target: Any) -> Any:
    if isinstance(target, OpOverload | OpOverloadPacket):
        if str(target).startswith(("aten.", "prims.")):
            return str(target)
    elif isinstance(target, types.FunctionType):
        # A wrapper may have taken the name of one of PyTorch's.
        if target.__code__.co_filename.startswith(_TORCH_FOLDER):
            return target.__module__, target.__name__, target.__qualname__
    elif isinstance(target, types.BuiltinFunctionType | type):
        package = str(target.__module__).partition(".")[0]
        if package in ("torch", "builtins", "math", "_operator"):
            return target.__module__, target.__qualname__
    raise UncacheableError(f"it calls {target}")


def _describe_operand(operand: Any) -> Any:
    if not isinstance(operand, Node) and type(operand) not in _LITERALS:
        raise UncacheableError(f"it has an operand of the type {type(operand).__name__}")
    return operand


def _describe_node(node: Node) -> list[Any]:
    if node.op in ("get_attr", "call_module"):
        raise UncacheableError(f"it holds {node.target}")
    check_node_safe(node)
    return [
        (node.op, node.name),
        _describe_function(node.target) if node.op == "call_function" else node.target,
        torch.fx.node.map_aggregate((node.args, node.kwargs), _describe_operand),
        list(map(_describe_example, pytree.tree_leaves(node.meta.get("example_value")))),
        # The errors of a call name this line, and a profile this module.
        find_place(node),
        find_module(node),
    ]


def _describe_inputs(module: GraphModule, examples: Sequence[Any]) -> Iterator[Any]:
    """What their nodes do not tell: which of them share memory, above all."""
    first_users: dict[int, int] = {}
    nodes = module.graph.find_nodes(op="placeholder")
    for number, (node, example) in enumerate(zip(nodes, examples, strict=True)):
        if isinstance(example, torch.SymInt) and example.node.hint is not None:
            continue
        if type(example) not in _PLAIN_TENSORS:
            raise UncacheableError(f"it has an input of the type {type(example).__name__}")
        # Dynamo's example shows the input as the graph leaves it.
        traced = node.meta["example_value"]
        if list(map(get_hint, _get_layout(traced))) != list(map(get_hint, _get_layout(example))):
            raise UncacheableError("it changes the sizes or strides of an input")
        sharer = first_users.setdefault(example.untyped_storage()._cdata, number)
        yield sharer, example.dtype, example.requires_grad, example.is_leaf, example.is_inference()


def _describe_sizes(shapes: Any) -> list[Any]:
    """What is known about the symbols so far, which tracing and compiling may rely on."""
    return [
        shapes.settings,
        [_print(guard.expr) for guard in shapes.guards],
        sorted(f"{symbol} {bounds}" for symbol, bounds in shapes.var_to_range.items()),
        sorted(f"{symbol} {value}" for symbol, value in shapes.replacements.items()),
    ]


def make_key(module: GraphModule, examples: Sequence[Any], shapes: Any, settings: Settings) -> str:
    """`shapes` is Dynamo's `ShapeEnv`. Raises an exception if there can be no key."""
    parts = [
        _describe_software(),
        (sorted(settings.flags.items()), settings.allows_fallback, settings.default_dtype),
        _describe_modes(),
        _describe_gpus(module),
        list(map(_describe_node, module.graph.nodes)),
        list(_describe_inputs(module, examples)),
        _describe_sizes(shapes),
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]
