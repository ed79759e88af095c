"""Finds what MODEL names. Every start does this, so it imports nothing heavy and reads little."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._errors import Error
from . import _hub
from . import _model_files as files

Kind = Literal["folder", "gguf", "rush", "export"]


@dataclass(frozen=True)
class ModelSource:
    # An "export" is a program in the Torch dialect, as sharktank writes.
    kind: Kind
    # Absolute. Of a split GGUF file, the first part.
    path: Path
    # What to give as `parameters`. It leads to any other shards or parts. None for a program.
    weights: Path | None
    # Every file that the model is made of.
    files: tuple[Path, ...]

    def compute_fingerprint(self) -> str:
        """Changes when any of the files does. It reads none of them."""
        digest = hashlib.sha256()
        for path in self.files:
            status = path.stat()
            digest.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
        return digest.hexdigest()[:32]


def resolve(
    model: str | os.PathLike[str], report: Callable[[str], None] = lambda step: None
) -> ModelSource:
    """Takes a path, or else a name on the hub, whose files it downloads if they are not cached."""
    if not os.fspath(model):
        raise Error("the model's name is empty", "usage")
    # Links are not followed, as in the hub's cache they lead to files without names or neighbours.
    path = Path(os.path.expanduser(model)).absolute()
    try:
        if not path.exists():
            name = _hub.HubName.parse(model) if isinstance(model, str) else None
            if not name:
                raise Error(f"there is no file or folder '{model}'")
            path = _hub.fetch(name, report).absolute()
        return _resolve_folder(path) if path.is_dir() else _resolve_file(path)
    except OSError as error:
        raise Error(f"cannot read '{error.filename or model}': {error.strerror}") from None


def _resolve_folder(folder: Path) -> ModelSource:
    names = files.list_folder(folder)
    has_checkpoint = any(name in names for name in files.CHECKPOINTS)
    has_gguf = any(name.endswith(".gguf") for name in names)
    if "config.json" not in names and "adapter_config.json" in names:
        raise Error(f"{folder} holds an adapter; merge it into its base model", "unsupported")
    if "config.json" not in names or (has_gguf and not has_checkpoint):
        return _resolve_file(folder / files.choose_gguf(str(folder), names))
    files.require_floats(folder / "config.json")
    checkpoint = files.choose_checkpoint(str(folder), names)
    shards = files.list_shards(folder / checkpoint)
    for shard in shards:
        if shard not in names:
            raise Error(f"{folder / checkpoint} names the shard '{shard}', which is missing")
        _read_start(folder / shard)
    parts = sorted({*files.list_settings(names), checkpoint, *shards})
    return ModelSource("folder", folder, folder / checkpoint, tuple(folder / n for n in parts))


def _resolve_file(path: Path) -> ModelSource:
    start = _read_start(path)
    if path.suffix == ".gguf" or start.startswith(b"GGUF"):
        parts = tuple(path.with_name(name) for name in files.list_gguf_parts(path.name))
        for part in parts:
            if not part.exists():
                raise Error(f"{path} is a part of a split file, and '{part.name}' is missing")
            if not _read_start(part).startswith(b"GGUF"):
                raise Error(f"{part}: this is not a GGUF file")
        return ModelSource("gguf", parts[0], parts[0], parts)
    if path.suffix == ".rush":
        return ModelSource("rush", path, None, (path,))
    if path.suffix in (".mlir", ".mlirbc"):
        return ModelSource("export", path, None, (path,))
    if path.suffix in (".safetensors", ".bin", ".json"):
        raise Error(f"{path} is only a part of a model; give its folder", "usage")
    raise Error(
        f"{path} is no model; give a folder, or a file that ends in .gguf, .rush or .mlir", "usage"
    )


def _read_start(path: Path) -> bytes:
    # Opening a pipe would wait for ever.
    if not path.is_file():
        raise Error(f"{path} is neither a file nor a folder")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: this is a Git LFS pointer; fetch the data with 'git lfs pull'")
    return start
