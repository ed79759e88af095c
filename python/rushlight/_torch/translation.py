"""A segment of a graph as text, with the recipe for calling its code."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._devices import to_host
from . import cuda, layout
from .higher_order import REPLAYS_RANDOM_NUMBERS
from .importer import Importer
from .outputs import find_writes
from .places import drop_modules
from .recipes import SegmentRecipe
from .segments import Segment
from .sizes import Sizes, get_expression
from .windows import find_window
from .writer import INT


def _get_ranges(inputs: Sequence[Node]) -> dict[Any, tuple[Any, Any]]:
    """Dynamo's guards keep every call within these."""
    ranges = {}
    for node in inputs:
        for size in getattr(node.meta.get("val"), "shape", ()):
            for symbol in get_expression(size).free_symbols:
                bounds = size.node.shape_env.var_to_range[symbol]
                ranges[symbol] = bounds.lower, bounds.upper
    return ranges


def _draws(node: Node, module: GraphModule) -> bool:
    if node.op == "get_attr":
        inner = getattr(module, str(node.target), None)
        return isinstance(inner, GraphModule) and any(_draws(x, inner) for x in inner.graph.nodes)
    if node.target in REPLAYS_RANDOM_NUMBERS or cuda.drops_attention(node):
        return True
    # Attention has the tag even without dropout.
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


class Translation:
    def __init__(
        self, module: GraphModule, segment: Segment, frozen: Collection[Node], dtype: torch.dtype
    ) -> None:
        """`dtype` is PyTorch's default one."""
        self.importer = importer = Importer(Sizes(_get_ranges(segment.inputs)), dtype)
        own = set(segment.nodes)
        written = {node.args[0] for node in find_writes(module.graph) if node in own}
        # The inputs that a call passes. A window takes two arguments.
        self.passed: list[Node] = []
        self.recipe = recipe = SegmentRecipe(str(segment.device))

        # Tensors come first, so that the ints that are their sizes need not be passed.
        for node in sorted(segment.inputs, key=lambda x: not torch.is_tensor(x.meta["val"])):
            if node in frozen:
                key = recipe.frozen_keys[node.name] = f"input.{len(recipe.frozen_keys)}"
                importer.inputs.bind_weight(node, key, node.meta["val"])
            elif not importer.inputs.bind_number(node):
                self._bind(node, node in written)
        recipe.is_random = any(_draws(node, module) for node in segment.nodes)
        if recipe.is_random:
            importer.writer.call("aten.manual_seed", [importer.writer.add_argument("seed", INT)])
            recipe.names.append("seed")

        importer.add_nodes(module, segment.nodes)
        recipe.result_orders = [layout.find_stored_order(node) for node in segment.results]
        results = map(importer.get_result, segment.results, recipe.result_orders)
        recipe.text_with_modules = importer.text.finish("main", list(results))
        recipe.text = drop_modules(recipe.text_with_modules)
        recipe.constants = {
            key: to_host(importer.text.weights[key]) for key in importer.text.constant_keys
        }

    def _bind(self, node: Node, is_written: bool) -> None:
        # Equal layers then have equal text, and are compiled once.
        name, example = f"arg{len(self.recipe.names)}", node.meta["val"]
        if window := find_window(example, is_written) if torch.is_tensor(example) else None:
            self.recipe.windows[len(self.passed)] = window, is_written
            self.importer.inputs.bind_window(node, name, window, is_written=is_written)
            orders: list[list[int]] = [[], []]
        else:
            orders = [layout.find_stored_order(node)]
            self.importer.inputs.bind_argument(node, name, is_written=is_written, order=orders[0])
        self.passed.append(node)
        self.recipe.input_orders += orders
        self.recipe.names += [node.name] * len(orders)
