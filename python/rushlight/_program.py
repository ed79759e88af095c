"""Programs, their functions, and `load`."""

import os
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from . import _forks, _native, _ranks, _seeds
from ._interface import Interface
from ._native import Error
from ._settings import (
    LoadFlags,
    Parameters,
    Path,
    as_list,
    compile_file,
    make_options,
    open_weights,
    require_known,
)

# The words of the compiler's errors that a later call or selection can cure.
_LACKS_TYPES = "the program does not declare its"
_LACKS_DEFAULT = "there is no default function"


@dataclass(frozen=True)
class ValueSpec:
    """An input or a result. A size is a number, or an expression of symbols such as "2*s0"."""

    name: str
    kind: Literal["tensor", "scalar", "none"]
    dtype: str
    sizes: tuple[int | str, ...]
    is_written: bool


class _Code:
    """One function of a loaded build."""

    def __init__(
        self,
        file: _native.ProgramFile,
        executable: _native.Executable,
        number: int,
        interface: Interface | None,
        has_seed: bool,
    ) -> None:
        self.file, self.executable = file, executable
        self.wants_seed = not has_seed and executable.wants_seed(number)
        self.was_called = False
        inputs, results = file.describe(number)
        names = file.input_names[file.functions[number]]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            names = [f"arg{index}" for index in range(len(names))]
        self.interface = interface or Interface.make_flat(names, len(results))
        names = self.interface.parameters.name_values()
        self.inputs = tuple(ValueSpec(n, *spec) for n, spec in zip(names, inputs, strict=True))
        self.outputs = tuple(
            ValueSpec(name, *spec)
            for name, spec in zip(self.interface.result.name_values(), results, strict=True)
        )
        self.written = [index for index, spec in enumerate(self.inputs) if spec.is_written]
        prefers_torch = interface is not None and "torch" in sys.modules
        self.caller = _native.Caller(executable, number, names, prefers_torch, (), ())

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs = self.interface.flatten_call(args, kwargs)
        if self.wants_seed:
            self.executable.set_seed(_seeds.draw_from_torch())
        results = self.caller(*inputs)
        self.was_called = True
        if self.written and (torch := sys.modules.get("torch")):
            # Autograd must learn that what it has saved is out of date.
            written = (inputs[index] for index in self.written)
            torch.autograd.graph.increment_version([x for x in written if torch.is_tensor(x)])
        return self.interface.result.nest(iter(results))


class _Builder:
    """Compiles a source's functions when they are needed. They share weights and state."""

    def __init__(
        self,
        file: _native.ProgramFile,
        weights: _native.Weights,
        flags: Mapping[str, Any],
        interface: Interface | None,
    ) -> None:
        self.file, self.weights, self.flags, self.interface = file, weights, flags, interface
        self.seed = _seeds.check(flags.get("seed"))
        self.lock = threading.RLock()
        _forks.renew_lock_in_children(self)
        # By name. The name "" stands for the default function.
        self.typed: dict[str, _Code] = {}
        self.untyped: dict[str, dict[tuple[str, ...], _Code]] = {}
        self.postponed: dict[str, str] = {}
        self.latest: _Code | None = None

    def __getstate__(self) -> dict[str, Any]:
        """What a copy is built from. It has the same functions, and a state of its own."""
        with self.lock:
            untyped = [code for codes in self.untyped.values() for code in codes.values()]
            if any(c.was_called and c.file.has_state for c in [*self.typed.values(), *untyped]):
                raise Error(
                    "a copy would lose the state that earlier calls left in this program; "
                    "copy or pickle it before its first call"
                )
            return {
                "sources": (self.file, self.weights, dict(self.flags), self.interface),
                "names": [name for name in self.typed if name],
                "default": self._find_default(),
                "postponed": dict(self.postponed),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        _Builder.__init__(self, *state["sources"])
        self.postponed = state["postponed"]
        if state["names"]:
            self.typed = self._build(state["names"], {})
            self.latest = self.get_any_typed()
            self.typed.pop("", None)
            if state["default"]:
                self.typed[""] = self.typed[state["default"]]

    def _find_default(self) -> str | None:
        """The own name of the default function, if that is compiled."""
        return next((n for n, code in self.typed.items() if n and code is self.typed.get("")), None)

    def _build(self, names: list[str], types: dict[int, _native.HostType]) -> dict[str, _Code]:
        options = make_options(self.flags)
        options.functions, options.input_types = [name for name in names if name], types
        if self.flags.get("distribute", True):
            _ranks.place(self.file, options)
        file = compile_file(self.file, self.weights, options, self.flags)
        ranks = _ranks.join() if file.is_split else None
        executable = file.load(self.weights, self.flags.get("threads"), ranks)
        executable.set_seed(self.seed)
        held, has_seed = file.functions, self.seed is not None
        codes = {
            name: _Code(file, executable, n, self.interface, has_seed)
            for n, name in enumerate(held)
        }
        if "forward" in codes or len(held) == 1:
            codes[""] = codes.get("forward", codes[held[0]])
        return codes

    def _refuse_second_state(self, file: _native.ProgramFile) -> None:
        others = [code for codes in self.untyped.values() for code in codes.values()]
        if any(file.has_state or code.file.has_state for code in others):
            raise Error(
                "the program keeps state from call to call and leaves out the types of its inputs, "
                "so it serves only the function and the types of its first call"
            )

    def add(self, names: list[str]) -> None:
        """Compiles these together with those compiled so far."""
        with self.lock:
            if any(code.was_called and code.file.has_state for code in self.typed.values()):
                raise Error(
                    f"compiling '{names[0]}' now would lose the state that earlier calls left; "
                    "select it before the first call, or list it in load(function=[...])"
                )
            try:
                codes = self._build([*self.typed, *names], {})
            except Error as error:
                if len(names) > 1 or not any(
                    w in str(error) for w in (_LACKS_TYPES, _LACKS_DEFAULT)
                ):
                    raise
                self.postponed[names[0] if names else ""] = str(error)
                return
            self.latest = next(iter(codes.values()))
            self._refuse_second_state(self.latest.file)
            if default := self._find_default():
                codes[""] = codes[default]
            elif self.typed or self.postponed:
                codes.pop("", None)
            self.typed = codes

    def explain_absence(self, name: str) -> Error:
        choices = ", ".join(name for name in self.typed if name)
        return Error(self.postponed.get(name, f"{_LACKS_DEFAULT}; select one of: {choices}"))

    def specialize(self, name: str, args: Sequence[Any]) -> _Code:
        """The code for a function that leaves out the types of its inputs."""
        if _LACKS_TYPES not in self.postponed.get(name, ""):
            raise self.explain_absence(name)
        types = {}
        for index, value in enumerate(args):
            try:
                if value is not None:
                    types[index] = _native.HostType(value)
            except Error as error:
                raise Error(f"input {index} {error}") from None
        key = tuple(map(str, types.values()))
        with self.lock:
            if key not in self.untyped.setdefault(name, {}):
                code = self._build([name], types)[name]
                self._refuse_second_state(code.file)
                if self.typed and (code.file.has_state or self.get_any_typed().file.has_state):
                    raise Error(f"'{name}' shares state with other functions, so it needs types")
                self.latest = self.untyped[name][key] = code
            return self.untyped[name][key]

    def get_any_typed(self) -> _Code:
        return next(iter(self.typed.values()))


class Function:
    """A function of a program. Calls from several threads are safe."""

    def __init__(self, builder: _Builder, name: str) -> None:
        self._builder, self._name = builder, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes NumPy arrays or torch tensors, and gives the same kind."""
        code = self._builder.typed.get(self._name) or self._builder.specialize(self._name, args)
        return code(args, kwargs)

    def _get_code(self) -> _Code:
        if code := self._builder.typed.get(self._name):
            return code
        if codes := self._builder.untyped.get(self._name):
            return next(reversed(codes.values()))
        raise self._builder.explain_absence(self._name)

    @property
    def inputs(self) -> tuple[ValueSpec, ...]:
        return self._get_code().inputs

    @property
    def outputs(self) -> tuple[ValueSpec, ...]:
        return self._get_code().outputs


class Program(Function):
    """Compiled code with its weights. Calling it calls its default function."""

    def __init__(
        self,
        file: _native.ProgramFile,
        weights: _native.Weights,
        flags: Mapping[str, Any],
        interface: Interface | None = None,
        *,
        embeds_weights: bool = False,
        constant_keys: Collection[str] = (),
    ) -> None:
        super().__init__(_Builder(file, weights, flags, interface), "")
        self._embeds_weights = embeds_weights
        self._constant_keys = list(constant_keys)
        names = as_list(flags.get("function"))
        self._name = names[0] if names else ""
        self._builder.add(names)

    def __getitem__(self, name: str) -> Function:
        with self._builder.lock:
            if name not in self._builder.typed and name not in self._builder.postponed:
                self._builder.add([name])
        return Function(self._builder, name)

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except Error as error:
            if f"there is no function '{name}'" in str(error):
                raise AttributeError(str(error)) from None
            raise

    def save(
        self,
        path: Path,
        *,
        weights: Literal["inline", "external"] | None = None,
        externalize: Path | None = None,
    ) -> None:
        """Writes a `.rush` file with the functions compiled so far, and the state at its start.

        `externalize` names a safetensors file for weights that are left outside.
        """
        if weights not in (None, "inline", "external"):
            raise Error(f"weights must be 'inline' or 'external', not {weights!r}")
        embeds = weights == "inline" if weights else self._embeds_weights and externalize is None
        if embeds and externalize is not None:
            raise Error("externalize needs weights='external'")
        if self._builder.file.has_weights and not embeds and externalize is None:
            raise Error("weights='external' would lose the file's own weights; give externalize")
        code = self._builder.latest
        if code is None:
            raise self._builder.explain_absence(self._name)
        if self._builder.interface:
            code.file.python_interface = self._builder.interface.dumps()
        code.file.save(
            self._builder.weights,
            os.fspath(path),
            None if embeds else self._constant_keys,
            None if externalize is None else os.fspath(externalize),
        )


def load(path: Path, parameters: Parameters | None = None, **flags: Unpack[LoadFlags]) -> Program:
    """Loads a Torch-dialect file or a `.rush` file, and compiles it if need be.

    `parameters` holds the weights: a path, a list of paths (each may start with "SCOPE="), or a
    dict of arrays, which are copied. Under mpirun, a program that is placed on several devices is
    split among the ranks, unless `distribute` is false.
    """
    require_known(flags, LoadFlags.__annotations__)
    file = _native.ProgramFile.open(os.fspath(path))
    weights = open_weights(parameters, flags.get("random_weights", False))
    weights.add_embedded(file)
    is_nested = file.python_interface and not flags.get("returns") and not file.returns
    interface = Interface.loads(file.python_interface) if is_nested else None
    return Program(file, weights, flags, interface, embeds_weights=file.has_weights)
