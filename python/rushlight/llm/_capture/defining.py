"""From what MODEL names to its definition."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from ..._errors import Error
from ..._native import spell_option
from .._sources import ModelSource
from .checkpoints import CheckpointTensors, define_checkpoint
from .definition import Definition, Tensors
from .gguf_file import FLOAT_TYPES, GgufFile
from .gguf_model import define_gguf
from .quantizing import MIXES, quantize_definition
from .weight_files import write_once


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
    if quantize is not None and quantize not in MIXES:
        raise Error(f"quantize must be one of {', '.join(MIXES)}, not {quantize!r}", "usage")
    data: Tensors
    if source.kind == "gguf":
        data = file = GgufFile(source.path)
        formats = sorted({tensor.type for tensor in file.tensors.values()} - set(FLOAT_TYPES))
        if quantize and formats:
            raise file.make_error(
                f"it is already quantised, as {' and '.join(formats)}; "
                f"{spell_option('--quantize', 'quantize=')} needs floats",
                "usage",
            )
        definition = define_gguf(file)
    else:
        data = checkpoint = CheckpointTensors(source.weights)
        definition = define_checkpoint(source.path, checkpoint)
    if quantize:
        path = folder / f"{quantize}.safetensors"
        return quantize_definition(definition, data, quantize, path, report)
    if source.kind == "folder" and ".safetensors" not in source.weights.suffixes:
        report(f"converting {source.weights.name}")
        path = folder / "model.safetensors"
        write_once(path, definition.stored, data.__getitem__)
        return dataclasses.replace(definition, weight_file=path)
    return definition
