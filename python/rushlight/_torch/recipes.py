"""All that it takes to call a compiled graph. It holds no FX node, so the cache can keep it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native, _seeds
from .._errors import Error
from .._finite import name_culprits
from .._origins import Origin
from .._settings import add_weights
from .building import open_text
from .driver import Driver
from .windows import Window

Call = Callable[[Sequence[Any]], Sequence[Any]]
# Takes a tuple with the tensor or None that each result goes into, and then the inputs.
_SegmentCall = Callable[..., Sequence[Any]]


@dataclass
class SegmentRecipe:
    device: str = "cpu"
    text: str = ""
    # The same with the name of each op's module, which only profiles and checks need.
    text_with_modules: str = ""
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    # The key in the text of each frozen input, by its name in the graph.
    frozen_keys: dict[str, str] = field(default_factory=dict)
    # For each argument, its name in errors and the order of its axes.
    names: list[str] = field(default_factory=list)
    input_orders: list[list[int]] = field(default_factory=list)
    result_orders: list[list[int]] = field(default_factory=list)
    # By the position of an input, its window and whether it is written.
    windows: dict[int, tuple[Window, bool]] = field(default_factory=dict)
    is_random: bool = False

    def get_key(self) -> tuple[str, str]:
        """Segments with the same one share their code."""
        return self.device, self.text

    def complete(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The options of `torch.compile` that apply to its device, and that device."""
        if self.device == "cpu":
            return {**flags, "tf32": None}
        return {**flags, "cpu": "", "device": self.device}

    def _add_weights(
        self, session: _native.Session, frozen: Mapping[str, torch.Tensor]
    ) -> _native.Session:
        add_weights(session, self.constants)
        for name, key in self.frozen_keys.items():
            session.share_array(key, frozen[name])
        return session

    def load(
        self,
        compiled: _native.Session,
        frozen: Mapping[str, torch.Tensor],
        flags: Mapping[str, Any],
    ) -> _SegmentCall:
        flags = self.complete(flags)

        def open_source() -> tuple[_native.Session, _native.BuildOptions]:
            source, options = open_text(self.text_with_modules, flags)
            return self._add_weights(source, frozen), options

        origin, checks = Origin(open_source, "main", flags), None
        if flags.get("check_finite"):
            session, checks = origin.build(describes_launches=False)
        else:
            # Segments with equal text share `compiled`, but not their weights.
            session = self._add_weights(copy.copy(compiled), frozen)
        executable = session.load(flags.get("threads"))
        orders = self.input_orders, self.result_orders
        call: _SegmentCall = _native.Caller(
            executable, 0, self.names, True, *orders, origin
        ).call_into
        if checks:
            call = name_culprits(call, checks.list_suspects("main"))
        if self.is_random:
            call = _add_seed(call, self.device)
        return _open_windows(call, self.windows) if self.windows else call


@dataclass
class Recipe:
    segments: list[SegmentRecipe]
    driver: Driver
    # Why PyTorch runs each op that it does, by the op's name.
    eager_ops: dict[str, str]

    def load(
        self,
        compiled: Mapping[tuple[str, str], _native.Session],
        frozen: Mapping[str, torch.Tensor],
        flags: Mapping[str, Any],
    ) -> Call:
        """`compiled` has the code of each segment, and `frozen` the data of each frozen input."""
        calls = [each.load(compiled[each.get_key()], frozen, flags) for each in self.segments]
        frozen = {
            name: frozen[name].to(device) for name, device in self.driver.frozen_devices.items()
        }
        driver = self.driver.make_function()
        if not self.eager_ops:
            return lambda inputs: driver(inputs, calls, frozen)

        def call(inputs: Sequence[Any]) -> Sequence[Any]:
            try:
                # The graph already has autocast's conversions.
                with torch._C._DisableAutocast():
                    return driver(inputs, calls, frozen)
            except Error as error:
                if error.kind != "aliased_arguments":
                    raise
                # An op of PyTorch's may have had its effect, so the call must not start again,
                # as it would for an error of that kind.
                raise Error(str(error)) from None

        return call


def _add_seed(call: _SegmentCall, device: str) -> _SegmentCall:
    return lambda *arguments: call(*arguments, _seeds.draw_from_torch(device))


def _open_windows(call: _SegmentCall, windows: Mapping[int, tuple[Window, bool]]) -> _SegmentCall:
    def attempt(destinations: Any, inputs: Sequence[Any], copies: bool) -> Sequence[Any]:
        arguments, written = [], []
        for position, value in enumerate(inputs):
            if position not in windows:
                arguments.append(value)
                continue
            window, is_written = windows[position]
            if copies or not (opened := window.open(value)):
                dense, opened = window.open_copy(value)
                written += [(value, dense)] * is_written
            arguments += opened
        results = call(destinations, *arguments)
        for value, dense in written:
            value.data.copy_(dense)
        return results

    def call_with_windows(destinations: Any, *inputs: Any) -> Sequence[Any]:
        try:
            return attempt(destinations, inputs, copies=False)
        except Error as error:
            # What encloses them may overlap where the slices themselves do not.
            if error.kind != "aliased_arguments":
                raise
        return attempt(destinations, inputs, copies=True)

    return call_with_windows
