"""Compiles PyTorch programs to native code for the CPU and for NVIDIA GPUs.

`load` needs only NumPy. `compile`, `export` and `torch.compile(backend="rushlight")` need PyTorch.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native
from ._code import ValueSpec
from ._errors import Error
from ._finite import NonFiniteError
from ._native import DeviceArray
from ._program import Function, Program, load
from ._ranks import get_rank
from ._settings import FallbackWarning, Path, ProgramFlags, WeightMode

# These are imported when they are first used.
_REPORTS = {
    **dict.fromkeys(["Graph", "Inspection", "TypedOp"], "._inspection"),
    **dict.fromkeys(["KernelTime", "LaunchTime", "ModuleTime", "Profile"], "._profile"),
    "Op": "._tables",
}
if TYPE_CHECKING:
    from ._inspection import Graph, Inspection, TypedOp
    from ._profile import KernelTime, LaunchTime, ModuleTime, Profile
    from ._tables import Op
else:

    def __getattr__(name: str) -> Any:
        if name not in _REPORTS:
            raise AttributeError(f"module 'rushlight' has no attribute {name!r}")
        return getattr(importlib.import_module(_REPORTS[name], __name__), name)


# `inspect` and `profile` are left out, as they would hide Python's modules of those names.
__all__ = [
    "DeviceArray",
    "Error",
    "FallbackWarning",
    "Function",
    "Graph",
    "Inspection",
    "KernelTime",
    "LaunchTime",
    "ModuleTime",
    "NonFiniteError",
    "Op",
    "Profile",
    "Program",
    "TypedOp",
    "ValueSpec",
    "compile",
    "compile_config",
    "export",
    "get_rank",
    "load",
]
__version__: str = _native.version


def compile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    weights: WeightMode = "inline",
    **flags: Unpack[ProgramFlags],
) -> Program:
    """Compiles a module, a function, an FX graph or an `ExportedProgram`, through `torch.export`.

    `args` and `kwargs` are example inputs, and `dynamic_shapes` is as for `torch.export.export`.
    The program keeps a snapshot of the weights. `weights` says where `Program.save` puts them, or
    with "arguments" appends them to the inputs. `check_finite=True` is as for `load`. Without
    `device` or `gpu`, the program runs where the examples and the weights are.
    """
    from ._torch import exporting

    return exporting.compile_model(model, args, kwargs, dynamic_shapes, weights, flags)


def compile_config(**options: Any) -> Any:
    """Gives a `CompileConfig` with which `generate` of transformers compiles for the CPU.

    `options` are those of `torch.compile(backend="rushlight")`. `generate` compiles only if it also
    gets `cache_implementation="static"`.
    """
    from ._torch import pipelines

    return pipelines.make_compile_config(options)


def export(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    output_type: Literal["raw", "torch", "linalg-on-tensors", "stablehlo", "tosa"] = "raw",
    backend_legal_ops: Sequence[str] = (),
    weights: WeightMode = "inline",
    externalize: Path | None = None,
    function: str = "main",
) -> str:
    """Gives the MLIR text of what `compile` takes.

    "raw" has the model's own ops. "torch" is torch-mlir's backend contract, in which the ops named
    in `backend_legal_ops` stay whole. The others are dialects that other compilers take.

    With `weights="external"` the text holds only the keys of the `state_dict()`, and `externalize`
    names a safetensors file to write their data to.
    """
    from ._torch import exporting

    text = exporting.export_model(
        model,
        args,
        kwargs,
        dynamic_shapes,
        weights,
        externalize,
        function,
        output_type,
        backend_legal_ops,
    )
    return _native.strip_folders(text)


def inspect(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list["Inspection"]:
    """Calls a model from `torch.compile` once, and inspects each graph that this runs.

    `model` may be any function that calls compiled code. A program has `Function.inspect`.
    """
    from ._inspection import inspect_calls

    return inspect_calls(lambda: model(*args, **kwargs))


def profile(model: Callable[..., Any], /, *args: Any, runs: int = 10, **kwargs: Any) -> "Profile":
    """Times a model from `torch.compile`, by layer, by module and by kernel.

    `model` may be any function that calls compiled code, such as `generate` or a training step. It
    is called once, and then timed for so many `runs`, all with their usual effects.
    `Function.profile` has none.
    """
    from ._timing import profile_calls

    return profile_calls(lambda: model(*args, **kwargs), runs)
