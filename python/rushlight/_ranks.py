"""The processes among which mpirun splits a sharded program."""

import atexit
import functools
import os
import sys
from pathlib import Path

from . import _native


def get_rank() -> int:
    """This process's number under mpirun, else 0."""
    return _native.find_launched_rank()[0]


def place(session: _native.Session, options: _native.BuildOptions) -> None:
    """Asks for this rank's part of the program."""
    rank, count = _native.find_launched_rank()
    if count is None:
        count = join().count if session.names_devices else 1
    if count > 1:
        options.split_among_ranks(rank, count)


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
