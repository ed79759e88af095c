"""Runs the sweep of single ops for the suite, in one child, as the ops are many and brief."""

import sys
from pathlib import Path

from .case import Failure
from .catalog import FROZEN
from .processes import Child
from .results import Result, Row

# On the command line, it stands for the whole sweep.
NAME = "single_ops"


def run(log: Path, run: str, threads: int, rounds: int, limit: float) -> dict[str, Row]:
    """Gives each op's row. `limit` is in seconds, for one op."""
    rows: dict[str, Row] = {}
    child = Child(log, has_torch=True)
    try:
        for name in child.ask("ops:list_names", activity="listing the ops", seconds=limit):
            try:
                request = "ops:time_op", name, threads, rounds
                if not (times := child.ask(*request, activity="timing", seconds=limit)):
                    raise Failure("wrong results")
                eager, own = (Result(run, seconds=[each]) for each in times)
                rows[name] = {FROZEN: own, "eager": eager}
                outcome = f"{eager.median / own.median:.2f} times eager's speed"
            except Failure as failure:
                rows[name], outcome = {FROZEN: Result(run, str(failure))}, str(failure)
                # It may have crashed, or be busy still.
                child.close()
                child = Child(log, has_torch=True)
            print(f"{name}: {outcome}", file=sys.stderr, flush=True)
    finally:
        child.close()
    return rows
