"""A model's first start: from its files to a `.rush` file with all that later starts need."""

import dataclasses
import os
from pathlib import Path

from ... import _native
from ..._errors import Error
from ..._settings import add_weights, compile_session, make_options
from .. import _embedding
from .._building import Job
from .._console import report
from .._metadata import TOKENIZER, Metadata


def package(job: Job, target: Path) -> None:
    if job.source.kind in ("folder", "gguf"):
        _package_definition(job, target)
    else:
        _package_export(job, target)


def _package_definition(job: Job, target: Path) -> None:
    from ..._torch.building import CompileError, add_reproducer
    from . import companions
    from .defining import define
    from .program import capture

    # A fault in the tokenizer shows before the long work.
    metadata, tokenizer = companions.read_tokenizer(job.tokenizer or job.source.path)
    definition = define(job.source, target.parent, job.quantize, report)
    is_quantized = job.source.kind == "gguf" or job.quantize
    extractor, feature_sizes = None, None
    if definition.model.main_input_name != "input_ids":
        extractor, feature_sizes = companions.read_feature_extractor(job.source.path)
    captured = capture(definition, "float16" if is_quantized else "float32", report, feature_sizes)
    embeds = captured.description.kind == "encoder" and job.source.kind == "folder"
    metadata = dataclasses.replace(
        metadata,
        description=captured.description,
        generation_config=companions.read_generation_config(definition.model),
        feature_extractor=extractor,
        embedding=_embedding.read_settings(job.source.path) if embeds else {},
        has_rewritten_weights=definition.weight_file != job.source.weights,
    )
    session = _native.Session.from_text("model.mlir", captured.text)
    add_weights(session, captured.constants)
    add_weights(session, definition.weight_file)
    try:
        session = _compile(session, job, points_at_origins=True)
    except Error as error:
        if not error.diagnostics:
            raise
        raise add_reproducer(CompileError(error, captured.text, job.flags)) from None
    embedded = None if metadata.has_rewritten_weights else list(captured.constants)
    _save(session, metadata, tokenizer, embedded, target)


def _package_export(job: Job, target: Path) -> None:
    session = _native.Session.open(os.fspath(job.source.path))
    metadata, tokenizer = Metadata.read_from(session) or Metadata(), None
    if job.tokenizer:
        from . import companions

        found, tokenizer = companions.read_tokenizer(job.tokenizer)
        metadata = dataclasses.replace(
            metadata,
            generation_config=found.generation_config | metadata.generation_config,
            chat_templates=found.chat_templates,
            special_tokens=found.special_tokens,
            tokenizer_obstacle=found.tokenizer_obstacle,
        )
    add_weights(session, job.parameters)
    embedded: list[str] | None = None if session.has_embedded_weights else []
    _save(_compile(session, job, points_at_origins=False), metadata, tokenizer, embedded, target)


def _compile(session: _native.Session, job: Job, *, points_at_origins: bool) -> _native.Session:
    report("Generating machine code")
    options = make_options(job.flags)
    options.points_at_origins = points_at_origins
    # The store keeps the code, so the code cache would hold it a second time.
    return compile_session(session, options, job.flags | {"cache": False}, takes_all_public=True)


def _save(
    session: _native.Session,
    metadata: Metadata,
    tokenizer: bytes | None,
    embedded_keys: list[str] | None,
    target: Path,
) -> None:
    metadata.attach_to(session)
    if tokenizer:
        session.attach(TOKENIZER, tokenizer)
    session.save(os.fspath(target), embedded_keys, None)
