"""The command line's flags as keywords."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from . import _forks, _native
from ._native import Error

Path = str | os.PathLike[str]
Parameters = Path | Sequence[Path] | Mapping[str, Any]
WeightMode = Literal["inline", "external", "arguments"]


class FallbackWarning(UserWarning):
    """Under `torch.compile`, PyTorch runs some ops itself."""


class CodeFlags(TypedDict, total=False):
    threads: int | None
    cpu: str
    optimize: bool
    cache: bool


class ProgramFlags(CodeFlags, total=False):
    seed: int | None


class LoadFlags(ProgramFlags, total=False):
    function: str | Sequence[str] | None
    salvage: bool
    returns: str | Sequence[str]
    random_weights: bool | int
    distribute: bool


def require_known(given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(given) - set(known)):
        raise Error(f"there is no option '{unknown[0]}'; the options are {', '.join(known)}")


def require_weight_mode(mode: str) -> None:
    if mode not in get_args(WeightMode):
        raise Error(f"weights must be one of {get_args(WeightMode)}, not {mode!r}")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return names.split(",") if isinstance(names, str) else list(names or ())


def make_options(flags: Mapping[str, Any]) -> _native.BuildOptions:
    options = _native.BuildOptions()
    options.optimize = bool(flags.get("optimize", True))
    options.cpu = flags.get("cpu", "")
    options.salvage = bool(flags.get("salvage", False))
    options.returns = as_list(flags.get("returns"))
    return options


def compile_file(
    file: _native.ProgramFile,
    weights: _native.Weights,
    options: _native.BuildOptions,
    flags: Mapping[str, Any],
) -> _native.ProgramFile:
    if file.holds_code_for(options):
        return file
    # LLVM takes more memory than a small model, so it is loaded only when it is needed.
    with _forks.importing:
        from . import _compiler

    threads = _native.count_threads(flags.get("threads"))
    return _compiler.compile(file, weights, options, bool(flags.get("cache", True)), threads)


def open_weights(parameters: Parameters | None, random: bool | int = False) -> _native.Weights:
    """Arrays are copied."""
    weights = _native.Weights()
    weights.seed = None if random is False else 0 if random is True else random
    if isinstance(parameters, Mapping):
        for key, array in parameters.items():
            weights.add_array(key, array)
        return weights
    for entry in [parameters] if isinstance(parameters, str | os.PathLike) else parameters or ():
        scope, path = "", os.fspath(entry)
        # Checkpoints often have names such as `epoch=3.safetensors`.
        if isinstance(entry, str) and "=" in entry and not os.path.exists(entry):
            scope, _, path = entry.partition("=")
        weights.add_file(path, scope)
    return weights
