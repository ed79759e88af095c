"""The processes among which mpirun splits a sharded program."""

import atexit
import functools
import os
import sys
from pathlib import Path

from . import _native


def get_rank() -> int:
    """This process's number under mpirun, else 0."""
    return _native.get_launched_rank()


@functools.cache
def join() -> _native.Ranks:
    ranks, process = _native.Ranks(str(Path(__file__).parent)), os.getpid()

    @atexit.register
    def leave() -> None:
        if os.getpid() == process:
            # After a fault the process ends in there.
            for stream in filter(None, [sys.stdout, sys.stderr]):
                stream.flush()
            ranks.leave()

    return ranks
