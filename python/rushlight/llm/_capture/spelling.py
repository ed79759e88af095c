"""Writes traced functions as one module of the Torch dialect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from ..._torch.importer import Importer
from ..._torch.sizes import Sizes
from ..._torch.writer import INT, Value, Writer, as_mutable, spell_type
from .tracing import Tracer


@dataclass
class Signature:
    """What the placeholders of a graph stand for. They come in the order of these fields."""

    # The arguments, with their examples.
    inputs: dict[str, torch.Tensor]
    # The further arguments that the function writes.
    pools: list[torch.Tensor]
    # Symbols for the values of the inputs that have these names, and one element each.
    counts: dict[str, Any] = field(default_factory=dict)
    # The weights follow.


class _MutableWriter(Writer):
    """The graph writes and views its tensors as eager PyTorch does."""

    def call(self, name: str, operands: Sequence[Value], types: Sequence[str] = ()) -> list[Value]:
        return super().call(name, operands, [as_mutable(type_) for type_ in types])


class ProgramText:
    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        self._weights = weights
        self._lines: list[str] = []
        # Those tensors that the model's code makes as it runs.
        self.constants: dict[str, torch.Tensor] = {}

    def add_function(
        self, name: str, tracer: Tracer, signature: Signature, module: GraphModule
    ) -> None:
        sizes = Sizes(tracer.ranges, tracer.names)
        writer = sizes.writer = _MutableWriter()
        importer = Importer(sizes, torch.float32, {*self._weights, *self.constants})
        inputs, placeholders = importer.inputs, iter(module.graph.find_nodes(op="placeholder"))

        nodes = dict(zip(signature.inputs, placeholders, strict=False))
        for input_name, node in nodes.items():
            inputs.bind_argument(node, input_name)
        for number, pool in enumerate(signature.pools):
            argument = writer.add_argument(f"pool{number}", as_mutable(spell_type(pool)))
            inputs.bind_value(next(placeholders), argument)
        for input_name, count in signature.counts.items():
            value = writer.compute("aten.item", [importer.get_result(nodes[input_name])], INT)
            bounds = tracer.ranges[count.node._expr]
            writer.call("aten.sym_constrain_range", [value, *map(writer.make_constant, bounds)])
            sizes.bind_int(value, count)
            inputs.bind_value(next(placeholders), value)
        for (key, weight), node in zip(self._weights.items(), placeholders, strict=True):
            if node.users:
                inputs.bind_value(node, importer.text.add_literal(key, weight))

        for assumption in tracer.list_assumptions():
            sizes.require(assumption)
        outputs = [each for each in importer.run(module) if each is not None]
        self._lines += writer.spell_function(name, list(map(importer.get_result, outputs)))
        self.constants |= {key: importer.text.weights[key] for key in importer.text.constant_keys}

    def finish(self) -> str:
        return "\n".join(["module {", *self._lines, "}", ""])
