"""From what MODEL names to its definition."""

from collections.abc import Callable
from pathlib import Path

from ..._errors import Error
from .._sources import ModelSource
from .checkpoints import define_checkpoint
from .definition import Definition


def define(
    source: ModelSource,
    folder: Path,
    quantize: str | None = None,
    report: Callable[[str], None] = lambda step: None,
) -> Definition:
    """Takes a source of the kind "folder" or "gguf".

    Weights that must be rewritten, because they are pickled or are to be quantised, go to one file
    in `folder`. That is then the definition's `weight_file`. It appears whole or not at all, and is
    used again if it is there, so each source needs a folder of its own.
    """
    assert source.weights
    if source.kind != "folder" or quantize or ".safetensors" not in source.weights.name:
        raise Error("only folders of safetensors can be loaded so far", "unsupported")
    return define_checkpoint(source.path, source.weights)
