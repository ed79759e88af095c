"""Compiles the functions of a program when they are needed.

A function is *typed* if the source gives the types of all its inputs. The typed functions that have
been selected are compiled and loaded together, so that they share their weights and state, and
selecting one more builds them all again. Any other function is *specialised*: it is built alone, at
its first call with each set of types.

Each build has a state of its own. So where a program keeps state, whatever would lose that state or
make a second one is an error.
"""

import copy
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from . import _forks, _native, _ranks, _seeds
from ._code import Code
from ._devices import only_compiles, pin_device
from ._errors import Error
from ._interface import Interface
from ._origins import Origin
from ._settings import compile_session, make_options


class Entry:
    """A function that has been selected, and the code that it has so far."""

    def __init__(self, name: str | None) -> None:
        # None if it is the default, and no build of the typed functions has told which that is.
        self.name = name
        self.typed: Code | None = None
        self.specialised: dict[tuple[str, ...], Code] = {}

    def list_signatures(self) -> list[str]:
        codes = [self.typed] if self.typed else list(self.specialised.values())
        untyped = [f"{self.name}(...)"] if self.name else []
        return [code.format_signature() for code in codes] or untyped

    def __reduce__(self) -> tuple[type["Entry"], tuple[str | None]]:
        """The builder of a copy makes new code."""
        return Entry, (self.name,)


def _read_types(args: Sequence[Any]) -> dict[int, _native.HostType]:
    types = {}
    for index, value in enumerate(args):
        try:
            if value is not None:
                types[index] = _native.HostType(value)
        except Error as error:
            raise Error(f"input {index} {error}", error.kind) from None
    return types


class Builder:
    def __init__(
        self, source: _native.Session, flags: Mapping[str, Any], interface: Interface | None
    ) -> None:
        self.source, self._flags, self.interface = source, pin_device(flags), interface
        self._seed = _seeds.check(flags.get("seed"))
        self._entries: dict[str | None, Entry] = {}
        # The session of the last build.
        self.latest: _native.Session | None = None
        self.lock = threading.RLock()
        _forks.renew_lock_in_children(self)

    def start(self, names: list[str]) -> Entry:
        """Selects these functions, or else all public ones. Gives the first, or the default."""
        try:
            session = self._build_typed(names)
        except Error as error:
            # A call may yet give the types, and functions may yet be selected by name.
            if len(names) > 1 or error.kind not in ("untyped_input", "no_default_function"):
                raise
            return self._get_entry(names[0] if names else None)
        if names:
            return self._get_entry(names[0])
        default = session.default_function
        return self._get_entry(None if default is None else session.functions[default])

    def select(self, name: str) -> Entry:
        with self.lock:
            if name in self._entries:
                return self._entries[name]
            if any(code.has_changed_state for code in self._list_typed()):
                raise Error(
                    f"compiling '{name}' now would lose the state that earlier calls left; "
                    "select it before the first call, or list it in load(function=[...])",
                    "usage",
                )
            try:
                self._build_typed([*self._list_typed_names(), name])
            except Error as error:
                if error.kind != "untyped_input":
                    raise
            return self._get_entry(name)

    def specialise(self, entry: Entry, args: Sequence[Any]) -> Code:
        """The code of a function that is not typed, for inputs like these."""
        types = _read_types(args)
        key = tuple(map(str, types.values()))
        with self.lock:
            if key not in entry.specialised:
                session = self._compile([] if entry.name is None else [entry.name], types)
                number = session.choose_function(entry.name)
                self._refuse_second_state(session)
                if any(session.has_state or c.session.has_state for c in self._list_typed()):
                    name = session.functions[number]
                    raise Error(
                        f"'{name}' shares state with other functions, so it needs types",
                        "unsupported",
                    )
                entry.specialised[key] = self._load(session)[number]
            return entry.specialised[key]

    def part_sizes(self, entry: Entry, inputs: Sequence[Any]) -> Code | None:
        """Other code for inputs of an ONNX model whose sizes of one name differ, if these do.

        Real files reuse such names, and ONNX Runtime does not hold them to it.
        """
        if not entry.typed:
            return None
        values: dict[str, set[int]] = {}
        for spec, array in zip(entry.typed.inputs, inputs, strict=True):
            for size, value in zip(spec.sizes, getattr(array, "shape", ()), strict=False):
                if isinstance(size, str):
                    values.setdefault(size, set()).add(value)
        key = tuple(name for name in values if len(values[name]) > 1)
        with self.lock:
            if key and key not in entry.specialised:
                entry.specialised[key] = self._load(self._compile([], _read_types(inputs)))[0]
            return entry.specialised.get(key)

    def get_code(self, entry: Entry) -> Code:
        """The function's latest code. If it has none, the compiler's error says why."""
        with self.lock:
            latest = next(reversed(entry.specialised.values()), None)
            return entry.typed or latest or self.specialise(entry, ())

    def retarget(self, session: _native.Session, target: Mapping[str, Any]) -> _native.Session:
        """The same functions as in one of its builds, compiled with other flags for the device."""
        flags = self._flags
        if "device" in target or "gpu" in target:
            flags = {name: flags[name] for name in flags.keys() - {"device", "gpu", "cpu"}}
        flags = {**flags, **target}
        options, built = make_options(flags), session.options
        options.functions, options.input_types = built.functions, built.input_types
        options.points_at_origins = built.points_at_origins
        return compile_session(copy.copy(session), options, flags)

    def list_signatures(self, first: Entry) -> list[str]:
        """Those of all functions that have been selected. It compiles nothing."""
        with self.lock:
            others = (each for each in self._entries.values() if each is not first and each.name)
            return [signature for each in (first, *others) for signature in each.list_signatures()]

    def _get_entry(self, name: str | None) -> Entry:
        return self._entries.setdefault(name, Entry(name))

    def _list_typed(self) -> list[Code]:
        return [entry.typed for entry in self._entries.values() if entry.typed]

    def _list_typed_names(self) -> list[str]:
        return [entry.name for entry in self._entries.values() if entry.name and entry.typed]

    def _list_specialised(self) -> list[Code]:
        return [code for entry in self._entries.values() for code in entry.specialised.values()]

    def _build_typed(self, names: list[str]) -> _native.Session:
        """With no names, it builds all public functions."""
        session = self._compile(names, {}, takes_all_public=True)
        self._refuse_second_state(session)
        for name, code in zip(session.functions, self._load(session), strict=True):
            self._get_entry(name).typed = code
        return session

    def _compile(
        self,
        names: list[str],
        types: dict[int, _native.HostType],
        *,
        takes_all_public: bool = False,
    ) -> _native.Session:
        options = make_options(self._flags)
        options.functions, options.input_types = names, types
        if self._flags.get("distribute", True):
            _ranks.place(self.source, options)
        return compile_session(self.source, options, self._flags, takes_all_public=takes_all_public)

    def _load(self, session: _native.Session) -> list[Code]:
        ranks = _ranks.join() if session.is_split else None
        origins = [
            Origin(lambda: (session, session.options), name, self._flags)
            for name in session.functions
        ]
        # The checks are no part of `session`, so `save` writes none.
        loaded, checks = session, None
        if self._flags.get("check_finite"):
            loaded, checks = origins[0].build(describes_launches=False)
        threads, seed = self._flags.get("threads"), self._seed

        @functools.cache
        def load() -> _native.Executable:
            executable = loaded.load(threads, ranks)
            executable.set_seed(seed)
            return executable

        codes = []
        for number, origin in enumerate(origins):
            suspects = checks.list_suspects(origin.function) if checks else []
            codes.append(Code(session, load, number, self.interface, origin, suspects))
            if not only_compiles(self._flags):
                codes[-1].connect()
        self.latest = session
        return codes

    def _refuse_second_state(self, session: _native.Session) -> None:
        if any(session.has_state or code.session.has_state for code in self._list_specialised()):
            raise Error(
                "the program keeps state from call to call and leaves out the types of its inputs, "
                "so it serves only the function and the types of its first call",
                "unsupported",
            )

    def __getstate__(self) -> dict[str, Any]:
        """What a copy is built from. It has the same functions, and a state of its own."""
        with self.lock:
            if any(
                code.has_changed_state for code in self._list_typed() + self._list_specialised()
            ):
                raise Error(
                    "a copy would lose the state that earlier calls left in this program; "
                    "copy or pickle it before its first call",
                    "usage",
                )
            return {
                "arguments": (self.source, self._flags, self.interface),
                "entries": dict(self._entries),
                "typed_names": self._list_typed_names(),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Builder.__init__(self, *state["arguments"])
        self._entries = state["entries"]
        if state["typed_names"]:
            self._build_typed(state["typed_names"])
