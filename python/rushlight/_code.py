"""The machine code of one function, as something that Python can call."""

import json
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _native, _seeds
from ._devices import can_torch_use
from ._finite import Suspects, name_culprits
from ._interface import Interface
from ._origins import Origin

# The functions of a program share one executable, which only one thread may load.
_connecting = threading.Lock()


@dataclass(frozen=True)
class ValueSpec:
    """An input or a result. A size is a number, or an expression of symbols such as "2*s0"."""

    name: str
    kind: Literal["tensor", "scalar", "none"]
    dtype: str
    sizes: tuple[int | str, ...]
    is_written: bool
    # The least and the greatest value of each size. None stands for no limit.
    bounds: tuple[tuple[int, int | None], ...] = ()


def _name_inputs(session: _native.Session, number: int) -> list[str]:
    """The names in the source, if all of them can serve as keywords."""
    names = session.input_names[session.functions[number]]
    # Any name in an ONNX model will do, as its callers have their inputs in a dict.
    are_keywords = session.is_onnx or all(name.isidentifier() for name in names)
    if are_keywords and len(set(names)) == len(names):
        return names
    return [f"arg{index}" for index in range(len(names))]


def _name_outputs(session: _native.Session, count: int) -> list[str]:
    """Those of an ONNX model, or else none."""
    if session.returns or "outputs.json" not in session.attachments:
        return []
    names: list[str] = json.loads(session.read_attachment("outputs.json"))
    return names if len(names) == count else []


def _describe(names: Sequence[str], descriptions: Sequence[Any]) -> tuple[ValueSpec, ...]:
    return tuple(ValueSpec(name, *each) for name, each in zip(names, descriptions, strict=True))


def _format_value(spec: ValueSpec) -> str:
    sizes = f"[{', '.join(map(str, spec.sizes))}]" if spec.kind == "tensor" else ""
    type_ = "None" if spec.kind == "none" else spec.dtype + sizes
    # A result that has no name has its number.
    label = "" if spec.name.isdigit() else f"{spec.name}: "
    return label + type_ + " written" * spec.is_written


def _format_values(specs: Sequence[ValueSpec], most: int = 8) -> str:
    rest = [f"and {len(specs) - most} more"] if len(specs) > most else []
    return ", ".join([*map(_format_value, specs[:most]), *rest])


class Code:
    """The function with this `number` in a compiled `session`."""

    def __init__(
        self,
        session: _native.Session,
        load: Callable[[], _native.Executable],
        number: int,
        interface: Interface | None,
        origin: Origin,
        suspects: Suspects,
    ) -> None:
        """Without an `interface`, the inputs and results are flat.

        `load` always gives the same executable. With `suspects`, that is a build of the session
        that has checks for NaN.
        """
        self.session, self.origin, self._load = session, origin, load
        self._number, self._suspects = number, suspects
        # A program with an interface was made from a PyTorch model.
        self._is_from_torch = interface is not None
        self._call: Callable[..., Sequence[Any]] | None = None
        self._was_called = False

        inputs, results = session.describe(number)
        self.interface = interface or Interface.make_flat(
            _name_inputs(session, number), len(results)
        )
        names = self.interface.parameters.name_values()
        self.inputs = _describe(names, inputs)
        names = _name_outputs(session, len(results)) or self.interface.result.name_values()
        self.outputs = _describe(names, results)
        self._written = [index for index, spec in enumerate(self.inputs) if spec.is_written]

    def connect(self) -> Callable[..., Sequence[Any]]:
        """Loads the code. That waits for the first call only if the GPU may be missing."""
        self.executable = executable = self._load()
        number, origin = self._number, self.origin
        has_seed = origin.flags.get("seed") is not None
        self._follows_torch_seed = not has_seed and executable.wants_seed(number)
        prefers_torch = self._is_from_torch and can_torch_use(executable.device)
        names = [spec.name for spec in self.inputs]
        self.caller = _native.Caller(executable, number, names, prefers_torch, (), (), origin)
        self._call = name_culprits(self.caller, self._suspects) if self._suspects else self.caller
        return self._call

    def _connect_late(self) -> Callable[..., Sequence[Any]]:
        with _connecting:
            return self._call or self.connect()

    def format_signature(self) -> str:
        results = _format_values(self.outputs)
        results = results if len(self.outputs) == 1 else f"({results})"
        return f"{self.origin.function}({_format_values(self.inputs)}) -> {results}"

    @property
    def has_changed_state(self) -> bool:
        """Whether its calls may have left something that later ones would see."""
        return self._was_called and self.session.has_state

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs = self.interface.flatten_call(args, kwargs)
        call = self._call or self._connect_late()
        if self._follows_torch_seed:
            self.executable.set_seed(_seeds.draw_from_torch(self.executable.device))
        results = call(*inputs)
        self._was_called = True
        if self._written and (torch := sys.modules.get("torch")):
            # Autograd must learn that what it has saved is out of date.
            written = (inputs[index] for index in self._written)
            torch.autograd.graph.increment_version([x for x in written if torch.is_tensor(x)])
        return self.interface.nest_results(results, args, kwargs)
