"""The engines. Each module is imported only by a process that runs it."""

import re
import subprocess
import time
from abc import ABC, abstractmethod
from typing import Any

from ..case import Array, Case, Failure


class Engine(ABC):
    """Loads what it needs from the case's folder."""

    # What a reader should know about how it ran.
    note = ""
    # Where loading compiles, how long that took.
    compile_seconds: float | None = None

    @abstractmethod
    def __init__(self, case: Case) -> None: ...

    @abstractmethod
    def call(self) -> Any:
        """The work that is timed."""

    def convert(self, results: Any) -> list[Array]:
        """From what `call` gave."""
        return list(results)


def time_command(*command: object) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        error = re.search(r"error: (.*)", done.stderr)
        cause = error[1] if error else f"exit status {done.returncode}. {done.stderr.strip()}"
        print(done.stderr)
        raise Failure(f"compiling fails: {cause}")
    return time.perf_counter() - start
