"""`load`: from what MODEL names to a model that is ready to run."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from .. import _native, _settings
from .._devices import only_compiles, pin_device
from .._errors import Error
from .._program import Program
from .._settings import DeviceFlags, add_weights, make_options, require_known
from . import _model_files, _options, _sources, _store
from ._building import Job, build
from ._console import report
from ._engine import CapturedRunner, Engine, SharktankRunner
from ._metadata import TOKENIZER, Metadata
from ._model import Model
from ._sources import ModelSource
from ._text.tokenizer import Tokenizer

Quantization = Literal["q8_0", "q4_0", "q4_k"]


class Flags(DeviceFlags, total=False):
    quantize: Quantization | None
    parameters: _settings.Path | Sequence[_settings.Path] | None
    tokenizer: _settings.Path | None
    context: int | None
    max_batch: int | None
    cache_mb: int | None
    reuse_tokens: int | None


def load(model: _settings.Path, **flags: Unpack[Flags]) -> Model:
    """Takes a name on the hub, a folder, a GGUF file, a saved `.rush` file or a sharktank export.

    A first start compiles the model, and tells of its progress on standard error.
    """
    require_known(flags, Flags.__annotations__)
    given = pin_device({name: value for name, value in flags.items() if value is not None})
    _check_values(given)
    source = _sources.resolve(model, report)
    name = source.path.name if os.path.exists(os.path.expanduser(model)) else os.fspath(model)
    job = _make_job(source, given)
    if source.kind == "rush" and not job.tokenizer:
        session, program, metadata = _open(job, source.path)
    else:
        session, program, metadata = _store.fetch(
            _make_key(job),
            functools.partial(build, name, job),
            functools.partial(_open, job),
            is_used=given.get("cache", True),
        )
    if unsupported := _options.list_unsupported(metadata.generation_config):
        message = f"{name}'s generation config asks for {', '.join(unsupported)}, which is ignored"
        warnings.warn(message, stacklevel=2)
    tokenizer = None
    if TOKENIZER in session.attachments:
        tokenizer = Tokenizer(functools.partial(session.read_attachment, TOKENIZER))
    return Model(name, program, metadata, tokenizer, _start_engine(program, metadata, given))


def _check_values(flags: dict[str, Any]) -> None:
    """A mistake should not have to wait for a download, or for the compiler."""
    make_options(flags)
    _native.count_threads(flags.get("threads"))
    _find_architecture(flags)
    if "quantize" in flags and flags["quantize"] not in get_args(Quantization):
        choices = ", ".join(get_args(Quantization))
        raise Error(f"quantize must be one of {choices}, not {flags['quantize']!r}", "usage")
    for name, least in {"context": 1, "max_batch": 1, "cache_mb": 1, "reuse_tokens": 0}.items():
        if type(value := flags.get(name, least)) is not int or value < least:
            raise Error(f"{name} must be a whole number from {least} up, not {value!r}", "usage")


def _find_architecture(flags: dict[str, Any]) -> str | None:
    """That of the GPU on which the model is to run. Raises Error if there is no such GPU."""
    device = flags.get("device", "cpu")
    return None if device == "cpu" else _native.get_gpu_architecture(device)


def _make_job(source: ModelSource, flags: dict[str, Any]) -> Job:
    is_program = source.kind in ("rush", "export")
    parameters = flags.get("parameters", [])
    parameters = [parameters] if isinstance(parameters, str | os.PathLike) else list(parameters)
    if parameters and not is_program:
        raise Error(f"parameters are only for an export; {source.path} has its own", "usage")
    if "quantize" in flags and is_program:
        raise Error(f"{source.path} is a program already, which cannot be quantised", "usage")
    code_flags = {name: flags[name] for name in DeviceFlags.__annotations__ if name in flags}
    # A compiled file keeps what it was made with.
    if source.kind != "rush":
        code_flags.setdefault("activations", "int8")
    tokenizer = Path(flags["tokenizer"]).absolute() if "tokenizer" in flags else None
    if tokenizer and not tokenizer.exists():
        raise Error(f"there is no tokenizer '{flags['tokenizer']}'")
    if not tokenizer and source.kind == "export":
        tokenizer = _find_tokenizer(source.path, parameters)
    return Job(source, flags.get("quantize"), tokenizer, parameters, code_flags)


def _list_weight_files(parameters: list[str | Path]) -> list[Path]:
    """Without their scopes."""
    paths = (str(each) for each in parameters)
    return [Path(p if os.path.exists(p) else p.partition("=")[2] or p).absolute() for p in paths]


def _find_tokenizer(export: Path, parameters: list[str | Path]) -> Path | None:
    if export.with_name("tokenizer.json").exists():
        return export.parent
    files = _list_weight_files(parameters)
    return next((path for path in files if path.suffix == ".gguf" and path.is_file()), None)


def _make_key(job: Job) -> str:
    # An export may leave the types of its weights to their files.
    others = _list_weight_files(job.parameters)
    if (tokenizer := job.tokenizer) and tokenizer.is_dir():
        names = _model_files.list_settings(_model_files.list_folder(tokenizer))
        others += [tokenizer / name for name in names]
    elif tokenizer:
        others.append(tokenizer)
    try:
        source = dataclasses.replace(job.source, files=(*job.source.files, *others))
        files = source.compute_fingerprint()
    except OSError as error:
        raise Error(f"cannot read '{error.filename}': {error.strerror}") from None
    options = make_options(job.flags)
    settings = options.cpu or "host", options.optimize, options.rounds_activations
    gpu = options.gpu or _find_architecture(job.flags), options.allows_tf32
    return repr((files, job.quantize, settings, gpu))


def _open(job: Job, path: Path) -> tuple[_native.Session, Program, Metadata]:
    session = _native.Session.open(os.fspath(path))
    metadata = Metadata.read_from(session) or Metadata()
    if TOKENIZER in session.attachments:
        # Damage must show now, while the store can still build the entry again.
        session.read_attachment(TOKENIZER)
    if not metadata.has_rewritten_weights:
        add_weights(session, job.source.weights or job.parameters)
    return session, Program(session, job.flags | {"distribute": False}), metadata


def _start_engine(program: Program, metadata: Metadata, flags: dict[str, Any]) -> Engine | None:
    description = metadata.description
    if (description and description.kind == "encoder") or only_compiles(flags):
        return None
    return Engine(
        CapturedRunner(program, description) if description else SharktankRunner(program),
        context=flags.get("context"),
        max_batch=flags.get("max_batch"),
        reuse_tokens=flags.get("reuse_tokens"),
        cache_bytes=flags["cache_mb"] * 1_000_000 if "cache_mb" in flags else None,
    )
