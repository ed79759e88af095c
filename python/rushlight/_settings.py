"""The command line's flags as keywords."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from . import _native
from ._devices import name_device, to_host
from ._errors import Error
from ._origins import import_compiler

Path = str | os.PathLike[str]
Parameters = Path | Sequence[Path] | Mapping[str, Any]
WeightMode = Literal["inline", "external", "arguments"]
Activations = Literal["exact", "int8"]


class FallbackWarning(UserWarning):
    """Under `torch.compile`, PyTorch runs some ops itself."""


class CodeFlags(TypedDict, total=False):
    threads: int | None
    cpu: str
    optimize: bool
    activations: Activations | None
    tf32: bool | None
    cache: bool


class DeviceFlags(CodeFlags, total=False):
    # A name such as "cuda:1", or a `torch.device`.
    device: Any
    gpu: str | None


class ProgramFlags(DeviceFlags, total=False):
    seed: int | None
    check_finite: bool


class LoadFlags(ProgramFlags, total=False):
    function: str | Sequence[str] | None
    salvage: bool
    returns: str | Sequence[str]
    random_weights: bool | int
    distribute: bool


def require_known(given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(given) - set(known)):
        raise Error(
            f"there is no option '{unknown[0]}'; the options are {', '.join(known)}", "usage"
        )


def require_weight_mode(mode: str) -> None:
    if mode not in get_args(WeightMode):
        raise Error(f"weights must be one of {get_args(WeightMode)}, not {mode!r}", "usage")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    if not names:
        return []
    return names.split(",") if isinstance(names, str) else list(names)


def make_options(flags: Mapping[str, Any]) -> _native.BuildOptions:
    options = _native.BuildOptions()
    options.optimize = bool(flags.get("optimize", True))
    options.cpu = flags.get("cpu", "")
    if not isinstance(gpu := flags.get("gpu") or "", str):
        raise Error(f"gpu must be an architecture such as 'sm_80', not {gpu!r}", "usage")
    if not isinstance(tf32 := flags.get("tf32"), bool | None):
        raise Error(f"tf32 must be True or False, not {tf32!r}", "usage")
    options.gpu, options.allows_tf32 = gpu, tf32
    if (activations := flags.get("activations")) is not None:
        if activations not in get_args(Activations):
            raise Error(f"activations must be 'exact' or 'int8', not {activations!r}", "usage")
        options.rounds_activations = activations == "int8"
    options.salvage = bool(flags.get("salvage", False))
    options.returns = as_list(flags.get("returns"))
    return options


def choose_device(
    session: _native.Session, options: _native.BuildOptions, flags: Mapping[str, Any]
) -> None:
    """Has the session load on the device that the flags name, and the options ask for its code."""
    if flags.get("device") is not None:
        session.choose_device(name_device(flags["device"]), options)


def compile_session(
    session: _native.Session,
    options: _native.BuildOptions,
    flags: Mapping[str, Any],
    *,
    takes_all_public: bool = False,
) -> _native.Session:
    """Options that name no function mean the default one, or with `takes_all_public` them all."""
    choose_device(session, options, flags)
    if session.holds_code_for(options):
        return session
    uses_cache = bool(flags.get("cache", True))
    threads = _native.count_threads(flags.get("threads"))
    compiled: _native.Session = import_compiler().compile(
        session, options, takes_all_public, uses_cache, threads
    )
    return compiled


def add_weights(
    session: _native.Session, parameters: Parameters | None, random: bool | int | None = False
) -> None:
    """Arrays are copied."""
    if random is not False and random is not None:
        session.allow_random_weights(0 if random is True else random)
    if isinstance(parameters, Mapping):
        for key, array in parameters.items():
            session.add_array(key, to_host(array))
        return
    for entry in [parameters] if isinstance(parameters, str | os.PathLike) else parameters or ():
        if isinstance(entry, str):  # Only a string may start with a scope.
            session.add_parameters(entry)
        else:
            session.add_weight_file(os.fspath(entry))
