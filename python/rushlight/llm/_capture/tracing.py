"""Records the ATen ops that a Python function calls, on fake tensors with symbolic sizes.

`torch.export` would trace the model again to remove its writes and views. The compiler does that
far sooner, so this graph keeps them.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, constrain_range

from ..._torch import decompositions


class Tracer:
    """Makes the examples for one function, traces it, and knows what that assumed of its sizes."""

    def __init__(self) -> None:
        self._shapes = ShapeEnv()
        self._mode = FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True)
        self.names: dict[sympy.Symbol, str] = {}
        self.ranges: dict[sympy.Symbol, tuple[int, int]] = {}

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        # PyTorch then assumes less about sizes, and transformers takes its paths for exporters.
        oblivious = _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
        with oblivious, _compiling_state_context(), torch.no_grad(), self._mode:
            yield

    def make_size(self, name: str, example: int, least: int, most: int) -> Any:
        """A symbol, or the one number of its range. The model's code branches on the example.

        As in `torch.export`, a size of 1 is taken to need no other ops than a size of 2.
        """
        return self.make_number(name, example, least, most, least_traced=max(least, 2))

    def make_number(self, name: str, example: int, least: int, most: int, least_traced: int) -> Any:
        """The graph will serve the whole range, but is traced for `least_traced` and above."""
        if least == most:
            return least
        example = min(max(example, least_traced), most)
        symbol = self._shapes.create_symbol(
            example, ConstantSource(name), DimDynamic.DYNAMIC, do_not_specialize_zero_one=True
        )
        size: Any = self._shapes.create_symintnode(symbol, hint=example)
        constrain_range(size, min=least_traced, max=most)
        self.names[symbol], self.ranges[symbol] = name, (least, most)
        return size

    def make_tensor(self, sizes: Sequence[Any], dtype: torch.dtype = torch.int64) -> torch.Tensor:
        with self.faking():
            return torch.empty(sizes, dtype=dtype)

    def trace(self, function: Callable[..., Any], *examples: Any) -> GraphModule:
        """The graph has a placeholder for each leaf of the examples."""
        leaves, nesting = torch.utils._pytree.tree_flatten(examples)

        def call(*leaves: Any) -> Any:
            return function(*torch.utils._pytree.tree_unflatten(leaves, nesting))

        table: Any = decompositions.get_for_export()
        with self.faking():
            module = make_fx(call, table, pre_dispatch=True)(*leaves)
        for node in reversed(module.graph.nodes):
            if _only_switches_modes(node):
                module.graph.erase_node(node)
        module.graph.eliminate_dead_code()
        return module

    def list_assumptions(self) -> list[Any]:
        """Without those that have made a symbol a constant, or two symbols one."""
        return list(dict.fromkeys(self._shapes.replace(x.expr) for x in self._shapes.guards))

    def find_broken_assumption(self, sizes: Mapping[str, int]) -> str | None:
        """One that does not hold where the symbols have these values, by their names."""
        values = {symbol: sympy.Integer(sizes[name]) for symbol, name in self.names.items()}
        for assumption in dict.fromkeys(guard.expr for guard in self._shapes.guards):
            if not assumption.xreplace(values):
                named = {symbol: sympy.Symbol(name) for symbol, name in self.names.items()}
                return str(assumption.xreplace(named))
        return None


def _only_switches_modes(node: Node) -> bool:
    """There are no gradients, and models open autocast regions only to turn autocast off."""
    modes = torch.amp.autocast_mode
    return node.target in (torch._C._set_grad_enabled, modes._enter_autocast, modes._exit_autocast)
