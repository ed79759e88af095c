"""Programs, their functions, and `load`."""

import operator
import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native, _pt2
from ._builder import Builder, Entry
from ._code import ValueSpec
from ._errors import Error
from ._interface import Interface
from ._settings import LoadFlags, Parameters, Path, add_weights, as_list, require_known

if TYPE_CHECKING:
    from ._inspection import Inspection
    from ._profile import Profile


def _widen_unsigned(array: Any) -> Any:
    """The same numbers in the dtype that passes this unsigned type of ONNX, if it is one."""
    carriers = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
    carrier = carriers.get(str(getattr(array, "dtype", None)))
    return array.astype(carrier) if carrier and int(array.max(initial=0)) < 2**63 else array


class Function:
    """A function of a program. Calls from several threads are safe."""

    def __init__(self, builder: Builder, entry: Entry) -> None:
        self._builder, self._entry = builder, entry

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes NumPy arrays, torch tensors or `DeviceArray`s, and gives the same kind."""
        code = self._entry.typed or self._builder.specialise(self._entry, args)
        try:
            return code(args, kwargs)
        except Error as error:
            if error.kind == "usage" or not self._builder.source.is_onnx:
                raise
            given = code.interface.flatten_call(args, kwargs)
            inputs = [_widen_unsigned(array) for array in given]
            parted = self._builder.part_sizes(self._entry, inputs)
            if not parted and all(map(operator.is_, inputs, given)):
                raise
        return (parted or code)(inputs, {})

    @property
    def inputs(self) -> tuple[ValueSpec, ...]:
        return self._builder.get_code(self._entry).inputs

    @property
    def outputs(self) -> tuple[ValueSpec, ...]:
        return self._builder.get_code(self._entry).outputs

    def inspect(self, sizes: Mapping[str, int] | None = None) -> "Inspection":
        """Tells its work, its memory, its weights and its ops, and draws them. It runs nothing.

        `sizes` has values for dynamic sizes, by the names in `inputs`. The others count as 1, or as
        the least that they can be.
        """
        from ._inspection import inspect_origin

        return inspect_origin(self._builder.get_code(self._entry).origin, sizes or {})

    def profile(self, /, *args: Any, runs: int = 10, **kwargs: Any) -> "Profile":
        """Times a call with these inputs, by layer, by module and by kernel.

        It compiles a copy of the program, calls that once, and then times so many `runs`. So the
        program's state stays as it is, and so do inputs that a call would write.
        """
        from ._timing import profile_code

        code = self._entry.typed or self._builder.specialise(self._entry, args)
        return profile_code(code, args, kwargs, runs)

    def __repr__(self) -> str:
        return _format_object("Function", self._entry.list_signatures())


def _format_object(kind: str, signatures: list[str]) -> str:
    separator = "\n  " if len(signatures) > 1 else " "
    return f"<{separator.join([f'rushlight.{kind}', *signatures])}>"


class Program(Function):
    """Compiled code with its weights. Calling it calls its default function."""

    def __init__(
        self,
        source: _native.Session,
        flags: Mapping[str, Any],
        interface: Interface | None = None,
        *,
        embeds_weights: bool = False,
        constant_keys: Collection[str] = (),
    ) -> None:
        """`embeds_weights` is the default of `save`, which always embeds the `constant_keys`."""
        builder = Builder(source, flags, interface)
        super().__init__(builder, builder.start(as_list(flags.get("function"))))
        self._embeds_weights = embeds_weights
        self._constant_keys = list(constant_keys)

    def __repr__(self) -> str:
        return _format_object("Program", self._builder.list_signatures(self._entry))

    def __getitem__(self, name: str) -> Function:
        return Function(self._builder, self._builder.select(name))

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except Error as error:
            if error.kind == "unknown_function":
                raise AttributeError(str(error)) from None
            raise

    def save(
        self,
        path: Path,
        *,
        weights: Literal["inline", "external"] | None = None,
        externalize: Path | None = None,
        device: Any = None,
        gpu: str | None = None,
        tf32: bool | None = None,
    ) -> None:
        """Writes a `.rush` file with the functions compiled so far, and the state at its start.

        `externalize` names a safetensors file for weights that are left outside. With `device`,
        `gpu` or `tf32`, the file's code is compiled for those in place of the program's own.
        """
        builder = self._builder
        if weights not in (None, "inline", "external"):
            raise Error(f"weights must be 'inline' or 'external', not {weights!r}", "usage")
        embeds = weights == "inline" if weights else self._embeds_weights and externalize is None
        if embeds and externalize is not None:
            raise Error("externalize needs weights='external'", "usage")
        if builder.source.has_embedded_weights and not embeds and externalize is None:
            raise Error(
                "weights='external' would lose the file's own weights; give externalize", "usage"
            )
        session = builder.latest or builder.get_code(self._entry).session
        target = {"device": device, "gpu": gpu, "tf32": tf32}
        if target := {name: value for name, value in target.items() if value is not None}:
            session = builder.retarget(session, target)
        if builder.interface:
            session.python_interface = builder.interface.dumps()
        session.save(
            os.fspath(path),
            None if embeds else self._constant_keys,
            None if externalize is None else os.fspath(externalize),
        )


def get_caller(function: Function) -> _native.Caller:
    """For a hot loop over NumPy arrays. It takes flat inputs, and gives a list of results."""
    return function._builder.get_code(function._entry).caller


def get_device(function: Function) -> str:
    """Where it is loaded, as "cpu" or "cuda:N"."""
    return function._builder.get_code(function._entry).executable.device


def list_functions(program: Program) -> list[str]:
    """The names of those that have been compiled together."""
    session = program._builder.latest
    return session.functions if session else []


def load(path: Path, parameters: Parameters | None = None, **flags: Unpack[LoadFlags]) -> Program:
    """Loads a Torch-dialect, `.onnx`, `.pt2` or `.rush` file, and compiles it if need be.

    `parameters` holds the weights: a path, a list of paths (each may start with "SCOPE="), or a
    dict of arrays, which are copied. Under mpirun, a program that is placed on several devices is
    split among the ranks, unless `distribute` is false. With `check_finite=True`, a call raises
    `NonFiniteError` at the op that a NaN or an infinity comes from.

    With `device="cuda"` the program runs on a GPU. `gpu="sm_80"` alone compiles for one that this
    machine need not have, and opens it only at the first call.
    """
    require_known(flags, LoadFlags.__annotations__)
    path = os.fspath(path)
    is_exported = _pt2.is_exported_program(path)
    session = _pt2.open_exported_program(path) if is_exported else _native.Session.open(path)
    add_weights(session, parameters, flags.get("random_weights", False))
    if session.needs_onnx_reader:
        from . import _compiler

        _compiler.open_model(session, path)
    # A saved interface nests the function's own results, and not values in their place.
    is_nested = session.python_interface and not flags.get("returns") and not session.returns
    interface = Interface.loads(session.python_interface) if is_nested else None
    return Program(session, flags, interface, embeds_weights=session.has_embedded_weights)
