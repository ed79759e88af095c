"""What a program holds, without running it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import Error
from ._origins import Origin, import_compiler
from ._tables import MOST_ROWS, Op, format_place, format_table


@dataclass(frozen=True)
class TypedOp(Op):
    """An op, with the `type` of its results, such as `f32[batch, 768]`."""

    type: str


class Graph:
    """A drawing of the ops, with equal layers drawn once. A notebook shows it.

    Attributes:
        dot: Its source, in Graphviz's language.
    """

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def to_svg(self) -> str:
        """Draws it, which needs Graphviz's `dot`."""
        svg: str = import_compiler().render_svg(self.dot)
        return svg

    _repr_svg_ = to_svg

    def __repr__(self) -> str:
        return "<rushlight.Graph: show it in a notebook, or take .to_svg() or .dot>"


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `rushlight inspect` tells about one function. It prints as that command does.

    Attributes:
        ops: Those that compute from the inputs, in the order in which they run.
        graph: Their drawing.
        report: All that `rushlight inspect --json` gives.
    """

    ops: list[TypedOp]
    graph: Graph
    report: dict[str, Any]
    _text: str

    @property
    def flops(self) -> int | None:
        """The floating-point operations of a call, or None if data decides."""
        flops: int | None = self.report["entries"][0].get("flops")
        return flops

    @property
    def memory(self) -> dict[str, int | None]:
        """`loaded_bytes` for the weights, and `arena_bytes` and `result_bytes` for a call."""
        return dict(self.report["entries"][0].get("memory", {}))

    def format(self, rows: int | None = MOST_ROWS) -> str:
        """The report, with so many `rows` of `ops`, or all for None."""
        cells = [[op.name, op.type, op.module, format_place(op.file, op.line)] for op in self.ops]
        table = format_table("Ops in order", ["op", "type", "module", "source"], cells, rows)
        return (self._text + table).rstrip()

    def __repr__(self) -> str:
        return self.format()


def inspect_origin(origin: Origin, sizes: Mapping[str, int]) -> Inspection:
    for name, size in sizes.items():
        if not isinstance(name, str) or not isinstance(size, int) or abs(size) >= 2**63:
            raise Error(f"sizes must map names to ints, but has {name!r}: {size!r}", "usage")
    session, options = origin.open_source()
    options.functions = [origin.function]
    report, text, dot, ops = import_compiler().inspect(
        session, options, dict(sizes), origin.count_threads()
    )
    typed_ops = [
        TypedOp(name, module, file, line, type_) for (name, module, file, line), type_ in ops
    ]
    return Inspection(typed_ops, Graph(dot), json.loads(report), text)


def inspect_calls(work: Callable[[], object]) -> list[Inspection]:
    """Inspects each graph that `work` runs, with the sizes of its first call."""
    first_sizes: dict[Origin, dict[str, int]] = {}
    for origin, _, sizes, _ in _native.record_calls(work)[1]:
        first_sizes.setdefault(origin, sizes)
    if not first_sizes:
        raise Error("the call has run no code of Rushlight's on this thread", "usage")
    return [inspect_origin(origin, sizes) for origin, sizes in first_sizes.items()]
