"""Compiles or lowers imported text, and explains a failure in terms of the user's Python."""

import linecache
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _compiler, _native
from .._native import Error
from .._settings import compile_file, make_options

_SOURCE_NAME = "graph.mlir"


def _quote_sources(message: str) -> str:
    def add_line(error: re.Match[str]) -> str:
        line = linecache.getline(error[1], int(error[2])).strip()
        return f"{error[0]}\n    {line}" if line and error[1] != _SOURCE_NAME else error[0]

    return re.sub(r"^(.+?):(\d+):\d+: error: .*$", add_line, message, flags=re.MULTILINE)


def _save_reproducer(text: str, flags: Mapping[str, Any]) -> str:
    try:
        path = Path(tempfile.mkdtemp(prefix="rushlight-")) / _SOURCE_NAME
        path.write_text(text)
    except OSError as error:
        return f"note: the program could not be saved: {error}"
    command = ["rushlight", "compile", str(path), "-o", str(path.with_suffix(".rush"))]
    command += [f"--cpu={flags['cpu']}"] if flags.get("cpu") else []
    command += [] if flags.get("optimize", True) else ["-O0"]
    return (
        f"note: the program is saved in {path}; to reproduce this, run\n    {shlex.join(command)}"
    )


class CompileError(Error):
    """The compiler has found fault with the text."""

    def __init__(self, message: str, text: str, flags: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.text, self.flags = text, flags


def add_reproducer(error: Error) -> Error:
    if not isinstance(error, CompileError):
        return Error(str(error))
    return Error(f"{_quote_sources(str(error))}\n{_save_reproducer(error.text, error.flags)}")


def compile_text(
    text: str, flags: Mapping[str, Any], *, points_at_origins: bool = True
) -> _native.ProgramFile:
    options = make_options(flags)
    options.points_at_origins = points_at_origins
    try:
        file = _native.ProgramFile.from_text(_SOURCE_NAME, text)
        return compile_file(file, _native.Weights(), options, flags)
    except Error as error:
        if "error: " not in str(error):
            raise
        raise CompileError(str(error), text, flags) from None


def find_causes(text: str, flags: Mapping[str, Any]) -> dict[int, str]:
    """The lines of the text that the compiler refuses, each with the reason."""
    try:
        compile_text(text, flags, points_at_origins=False)
    except CompileError as error:
        pattern = rf"^{re.escape(_SOURCE_NAME)}:(\d+):\d+: error: (.*)$"
        return {int(line): why for line, why in re.findall(pattern, str(error), re.MULTILINE)}
    return {}


def lower_text(text: str, as_linalg: bool, appends_weights: bool, legal_ops: Sequence[str]) -> str:
    file = _native.ProgramFile.from_text(_SOURCE_NAME, text)
    try:
        return _compiler.export(file, as_linalg, appends_weights, legal_ops)
    except Error as error:
        raise Error(_quote_sources(str(error))) from None
