"""Compiles PyTorch programs to native code for the CPU.

`load` needs only NumPy. `compile`, `export` and `torch.compile(backend="rushlight")` need PyTorch.
"""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from . import _native
from ._native import Error
from ._program import Function, Program, ValueSpec, load
from ._settings import CodeFlags, Path, WeightMode

__all__ = ["Error", "Function", "Program", "ValueSpec", "compile", "export", "load"]
__version__: str = _native.version


def compile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    weights: WeightMode = "inline",
    **flags: Unpack[CodeFlags],
) -> Program:
    """Compiles a module, a function, an FX graph or an `ExportedProgram`, through `torch.export`.

    `args` and `kwargs` are example inputs, and `dynamic_shapes` is as for `torch.export.export`.
    The program keeps a snapshot of the weights. `weights` says where `Program.save` puts them, or
    with "arguments" appends them to the inputs.
    """
    from ._torch import exporting

    return exporting.compile_model(model, args, kwargs, dynamic_shapes, weights, flags)


def export(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    output_type: Literal["raw"] = "raw",
    weights: WeightMode = "inline",
    externalize: Path | None = None,
    function: str = "main",
) -> str:
    """Gives the Torch-dialect text of what `compile` takes.

    With `weights="external"` the text holds only the keys of the `state_dict()`, and `externalize`
    names a safetensors file to write their data to.
    """
    from ._torch import exporting

    if output_type != "raw":
        raise Error(f"output_type={output_type!r} is not supported yet; only 'raw' is")
    return exporting.export_model(
        model, args, kwargs, dynamic_shapes, weights, externalize, function
    )
