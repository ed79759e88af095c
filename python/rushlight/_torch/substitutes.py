"""Functions that PyTorch traces in the place of ops which it would keep whole, or would unroll."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch._higher_order_ops.flex_attention import flex_attention
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree

from . import flex, recurrent

aten = torch.ops.aten
# For each op, what rewrites a call of it.
Table = Mapping[Any, Callable[[Node], None]]


def _needs_loop_for_gradient(sequences: Sequence[Tensor], others: Sequence[Any]) -> bool:
    """To differentiate an associative scan, PyTorch unrolls its tree for one length."""
    has_gradient = any(getattr(each, "requires_grad", False) for each in [*sequences, *others])
    is_symbolic = isinstance(sequences[0].shape[0], torch.SymInt)
    return is_symbolic and has_gradient and torch.is_grad_enabled()


def _scan_associatively(
    combine: Callable[..., Any], sequences: Sequence[Tensor], others: Sequence[Any]
) -> Any:
    if not _needs_loop_for_gradient(sequences, others):
        return associative_scan_op(combine, sequences, others)

    def step(*operands: Any) -> list[Tensor]:
        totals = pytree.tree_leaves(combine(*operands))
        return [total.clone(memory_format=torch.contiguous_format) for total in totals * 2]

    firsts = [each[0] for each in sequences]
    rest = recurrent.scan(step, firsts, [each[1:] for each in sequences], others)[len(firsts) :]
    return tuple(
        torch.empty_like(each).copy_(torch.cat([each[:1], later]))
        for each, later in zip(sequences, rest, strict=True)
    )


def _make_scan_examples(kernel: Callable[..., Any], *operands: Any) -> Any:
    _, sequences, others = operands
    if not _needs_loop_for_gradient(sequences, others):
        return kernel(*operands)
    return tuple(each.clone().requires_grad_(each.is_floating_point()) for each in sequences)


def _calling(function: Callable[..., Any]) -> Callable[[Node], None]:
    return lambda node: setattr(node, "target", function)


def _substitute_recurrent(name: str) -> Table:
    def run_layers(*args: Any, **kwargs: Any) -> Any:
        is_packed = "batch_sizes" in kwargs or (len(args) > 3 and not isinstance(args[3], bool))
        # Autocast gives each kind of layer dtypes of its own.
        if is_packed or torch._C._is_any_autocast_enabled():
            return getattr(torch, name)(*args, **kwargs)
        return recurrent.run_layers(recurrent.CELLS[name], *args, **kwargs)

    ops = getattr(torch, name), getattr(aten, name), getattr(aten, name).input
    return dict.fromkeys(ops, _calling(run_layers))


FOR_EXPORT: Table = {flex_attention: flex.spell_out}
FOR_AUTOGRAD: Table = {
    **FOR_EXPORT,
    **{op: rule for name in recurrent.CELLS for op, rule in _substitute_recurrent(name).items()},
    associative_scan_op: _calling(_scan_associatively),
}


def find_calls(module: GraphModule, table: Table) -> list[Node]:
    """Those of the table's ops, in inner graphs too."""
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    calls = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    return [node for node in calls if isinstance(node.target, Hashable) and node.target in table]


def substitute(module: GraphModule, table: Table) -> None:
    calls = find_calls(module, table)
    for node in calls:
        table[node.target](node)
    for each in module.modules() if calls else ():
        if isinstance(each, GraphModule):
            each.recompile()


def _use_for_examples(op: Any, key: torch.DispatchKey, make_examples: Callable[..., Any]) -> None:
    kernel = op.py_kernels[key]

    def choose(*args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in pytree.tree_leaves(args) if isinstance(each, Tensor)]
        if kwargs or get_proxy_mode() or not all(type(each) is FakeTensor for each in tensors):
            return kernel(*args, **kwargs)
        return make_examples(kernel, *args)

    op.py_kernels[key] = choose
    op._dispatch_cache.clear()


@functools.cache
def keep_lengths_symbolic() -> None:
    """PyTorch unrolls these ops even to learn their results' sizes, before any backend sees them.

    That fixes their length. This spares it the unrolling where it neither computes nor records.
    """
    keys = torch.DispatchKey
    for name in recurrent.CELLS:
        for key in (keys.Autograd, keys.CompositeImplicitAutograd):
            _use_for_examples(getattr(aten, name).input, key, recurrent.make_examples)
    _use_for_examples(associative_scan_op, keys.Autograd, _make_scan_examples)
