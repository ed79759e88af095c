"""Compiles or lowers imported text, and explains a failure in terms of the user's Python."""

import linecache
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _compiler, _native
from .._errors import Diagnostic, Error
from .._settings import choose_device, compile_session, make_options

_SOURCE_NAME = "graph.mlir"


def _quote_source(diagnostic: Diagnostic) -> str:
    """Its text, with the line of Python that it is about after the first line."""
    source = linecache.getline(diagnostic.file, diagnostic.line).strip()
    if not source or diagnostic.file == _SOURCE_NAME:
        return diagnostic.text
    return diagnostic.text.replace("\n", f"\n    {source}\n", 1)


def _quote_sources(error: Error) -> str:
    return "".join(map(_quote_source, error.diagnostics)).rstrip() or str(error)


def _save_reproducer(text: str, flags: Mapping[str, Any]) -> str:
    try:
        path = Path(tempfile.mkdtemp(prefix="rushlight-")) / _SOURCE_NAME
        path.write_text(text)
    except OSError as error:
        return f"note: the program could not be saved: {error}"
    command = ["rushlight", "compile", str(path), "-o", str(path.with_suffix(".rush"))]
    command += [f"--cpu={flags['cpu']}"] if flags.get("cpu") else []
    command += [f"--{name}={flags[name]}" for name in ("device", "gpu") if flags.get(name)]
    command += ["--tf32"] if flags.get("tf32") else []
    command += [f"--activations={flags['activations']}"] if flags.get("activations") else []
    command += [] if flags.get("optimize", True) else ["-O0"]
    return (
        f"note: the program is saved in {path}; to reproduce this, run\n    {shlex.join(command)}"
    )


class CompileError(Error):
    """The compiler has found fault with the text."""

    def __init__(self, cause: Error, text: str, flags: Mapping[str, Any]) -> None:
        super().__init__(str(cause), cause.kind, cause.diagnostics)
        self.text, self.flags = text, flags


def add_reproducer(error: Error) -> Error:
    message = _quote_sources(error)
    if isinstance(error, CompileError):
        message += "\n" + _save_reproducer(error.text, error.flags)
    return Error(message, error.kind, error.diagnostics)


def open_text(
    text: str, flags: Mapping[str, Any], *, points_at_origins: bool = True
) -> tuple[_native.Session, _native.BuildOptions]:
    options = make_options(flags)
    options.points_at_origins = points_at_origins
    session = _native.Session.from_text(_SOURCE_NAME, text)
    choose_device(session, options, flags)
    return session, options


def compile_text(
    text: str, flags: Mapping[str, Any], *, points_at_origins: bool = True
) -> _native.Session:
    """The session has no weights yet."""
    session, options = open_text(text, flags, points_at_origins=points_at_origins)
    try:
        return compile_session(session, options, flags)
    except Error as error:
        # A bad flag, for one, has nothing to do with the text.
        if not error.diagnostics and error.kind != "internal":
            raise
        raise CompileError(error, text, flags) from None


def find_causes(text: str, flags: Mapping[str, Any]) -> dict[int, str]:
    """The lines of the text that the compiler refuses, each with the reason."""
    try:
        compile_text(text, flags, points_at_origins=False)
    except CompileError as error:
        return {
            each.line: each.message.partition("\n")[0]
            for each in error.diagnostics
            if each.file == _SOURCE_NAME and each.line
        }
    return {}


def lower_text(text: str, output_type: str, appends_weights: bool, legal_ops: Sequence[str]) -> str:
    session = _native.Session.from_text(_SOURCE_NAME, text)
    try:
        return _compiler.export(session, output_type, appends_weights, legal_ops)
    except Error as error:
        raise Error(_quote_sources(error), error.kind, error.diagnostics) from None
