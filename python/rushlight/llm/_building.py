"""Runs a model's first start in a process of its own, which takes PyTorch's memory with it."""

import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .._errors import Error
from .._native import set_messages_use_keywords, spell_option
from ._console import report
from ._extra import needed_for
from ._sources import ModelSource

# Ctrl-C reaches both processes, and only the parent answers it.
_CHILD = f"""import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
from {__name__} import work_for_parent
work_for_parent()"""


@dataclass(frozen=True)
class Job:
    source: ModelSource
    quantize: str | None
    # Where the tokenizer is, if not with the model.
    tokenizer: Path | None
    # The weights of an export.
    parameters: list[str | Path]
    # Those of `rushlight.load`.
    flags: dict[str, Any]


def build(name: str, job: Job, target: Path) -> None:
    """Writes a `.rush` file, in a folder that is this job's alone."""
    report(f"Compiling {name}, which only a first start does")
    if "torch" in sys.modules:
        return _work(job, target)
    with subprocess.Popen(
        [sys.executable, "-P", "-Wignore", "-c", _CHILD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    ) as child:
        try:
            assert child.stdin
            uses_keywords = spell_option("flag", "keyword") == "keyword"
            pickle.dump((job, target, uses_keywords), child.stdin)
            child.stdin.flush()
            status = child.wait()
        finally:
            child.kill()
            child.wait()
    if (fault := _name_fault(target)).exists():
        raise Error(*pickle.loads(fault.read_bytes()))
    if status == -signal.SIGKILL:
        raise Error("compiling the model was killed, perhaps for lack of memory", "out_of_memory")
    if status != 0:
        raise Error(f"the process that compiles the model ended with status {status}", "internal")


def work_for_parent() -> NoReturn:
    job, target, uses_keywords = pickle.load(sys.stdin.buffer)
    set_messages_use_keywords(uses_keywords)
    # What PyTorch and transformers log is about their own ways of running a model.
    logging.disable(logging.WARNING)
    threading.Thread(target=_end_with_parent, args=[target.parent], daemon=True).start()
    try:
        _work(job, target)
    except Error as error:
        _name_fault(target).write_bytes(pickle.dumps((str(error), error.kind, error.diagnostics)))
    # Taking PyTorch apart would keep the parent waiting for a second.
    os._exit(0)


def _end_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _name_fault(target: Path) -> Path:
    return target.with_suffix(".fault")


def _work(job: Job, target: Path) -> None:
    try:
        with needed_for("a model's first start"):
            from ._capture.packaging import package

            package(job, target)
    except Error:
        raise
    except MemoryError:
        raise Error("out of memory while compiling the model", "out_of_memory") from None
    except Exception as error:  # Other libraries read the model's files, and raise what they like.
        raise Error(f"cannot load {job.source.path}: {type(error).__name__}: {error}") from error
