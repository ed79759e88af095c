"""The machine code of one function, as something that Python can call."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _native, _seeds
from ._interface import Interface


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
    if len(set(names)) == len(names) and all(name.isidentifier() for name in names):
        return names
    return [f"arg{index}" for index in range(len(names))]


def _describe(names: Sequence[str], descriptions: Sequence[Any]) -> tuple[ValueSpec, ...]:
    return tuple(ValueSpec(name, *each) for name, each in zip(names, descriptions, strict=True))


class Code:
    """The function with this `number` in a compiled `session`, which was loaded as `executable`."""

    def __init__(
        self,
        session: _native.Session,
        executable: _native.Executable,
        number: int,
        interface: Interface | None,
        has_seed: bool,
    ) -> None:
        """Without an `interface`, the inputs and results are flat."""
        self.session, self._executable = session, executable
        self._follows_torch_seed = not has_seed and executable.wants_seed(number)
        self._was_called = False

        inputs, results = session.describe(number)
        self._interface = interface or Interface.make_flat(
            _name_inputs(session, number), len(results)
        )
        names = self._interface.parameters.name_values()
        self.inputs = _describe(names, inputs)
        self.outputs = _describe(self._interface.result.name_values(), results)
        self._written = [index for index, spec in enumerate(self.inputs) if spec.is_written]
        # A program with an interface was made from a PyTorch model.
        prefers_torch = interface is not None and "torch" in sys.modules
        self.caller = _native.Caller(executable, number, names, prefers_torch, (), ())

    @property
    def has_changed_state(self) -> bool:
        """Whether its calls may have left something that later ones would see."""
        return self._was_called and self.session.has_state

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs = self._interface.flatten_call(args, kwargs)
        if self._follows_torch_seed:
            self._executable.set_seed(_seeds.draw_from_torch())
        results = self.caller(*inputs)
        self._was_called = True
        if self._written and (torch := sys.modules.get("torch")):
            # Autograd must learn that what it has saved is out of date.
            written = (inputs[index] for index in self._written)
            torch.autograd.graph.increment_version([x for x in written if torch.is_tensor(x)])
        return self._interface.nest_results(results, args, kwargs)
