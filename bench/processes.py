"""Child processes that do what they are asked within a time limit, and can be held still."""

import contextlib
import multiprocessing
import os
import pkgutil
import re
import signal
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from .case import Failure

# Importing these takes longer than most of the jobs, so processes that need them are forked.
_PRELOADED = ["torch._inductor.compile_fx", "transformers.modeling_utils"]
_REASON_LENGTH = 200


def _explain(error: BaseException) -> str:
    if isinstance(error, Failure):
        return str(error)[:_REASON_LENGTH]
    while error.__cause__:
        error = error.__cause__
    return " ".join(f"{type(error).__name__}: {error}".split())[:_REASON_LENGTH]


def _serve(connection: Connection, log: Path) -> None:
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Otherwise the locks that libraries make have names, which outlive a killed process.
    multiprocessing.set_start_method("fork", force=True)
    while True:
        function, arguments = connection.recv()
        try:
            connection.send(pkgutil.resolve_name(f"{__package__}.{function}")(*arguments))
        except Exception as error:
            traceback.print_exc()
            connection.send(Failure(_explain(error)))


class Child:
    def __init__(self, log: Path, *, has_torch: bool) -> None:
        """All that it prints goes to `log`."""
        multiprocessing.set_forkserver_preload(_PRELOADED)
        context: Any = multiprocessing.get_context("forkserver" if has_torch else "spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, log))
        self._process.start()
        other_end.close()

    def ask(self, function: str, *arguments: object, activity: str, seconds: float) -> Any:
        """Calls MODULE:FUNCTION of this package. Afterwards no thread of the child can spin."""
        try:
            os.kill(self._process.pid, signal.SIGCONT)
            self._connection.send((function, arguments))
            if not self._connection.poll(seconds):
                raise Failure(f"{activity} takes over {seconds:.3g} s")
            answer = self._connection.recv()
            os.kill(self._process.pid, signal.SIGSTOP)
        except (EOFError, OSError):
            self._process.join()
            raise Failure(f"{activity} crashes with status {self._process.exitcode}") from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def read_peak_memory(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    def close(self) -> None:
        if self._process.is_alive():
            with contextlib.suppress(psutil.NoSuchProcess):
                for compiler in psutil.Process(self._process.pid).children(recursive=True):
                    compiler.kill()
            self._process.kill()
        self._process.join()
        self._connection.close()
