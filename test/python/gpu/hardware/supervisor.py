"""Runs jobs in other processes, so that a crash or a hang costs only the job that caused it.

A job is named `module:key`, and is the function under that key in the module's `JOBS`. It passes
unless it raises, and may return something for the report, in JSON's types.
"""

import contextlib
import importlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDERS = [Path(__file__).parents[1], Path(__file__).parents[2]]
LONGEST_LOG = 6000


class NotRunError(Exception):
    """A job raises it to say what this machine lacks."""


@dataclass
class Outcome:
    # One of passed, failed, crashed, timed out and not run.
    status: str
    detail: Any = None
    seconds: float = 0


class Worker:
    """A process that reads the names of jobs, and answers each with a line of JSON."""

    def __init__(self, environment, wrapper):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it.)
        self.answers, written = os.pipe()
        paths = [*map(str, FOLDERS), *filter(None, [environment.get("PYTHONPATH")])]
        self.process = subprocess.Popen(
            [*wrapper, sys.executable, "-Xfaulthandler", "-m", "hardware.supervisor", str(written)],
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            bufsize=0,
            env=environment | {"PYTHONPATH": os.pathsep.join(paths)},
            pass_fds=[written],
            start_new_session=True,
        )
        os.close(written)

    def run(self, job, limit):
        start, answer = time.monotonic(), b""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{job}\n".encode())
        while not answer.endswith(b"\n"):
            if not select.select([self.answers], [], [], max(start + limit - time.monotonic(), 0))[
                0
            ]:
                return Outcome("timed out", self.stop(0)[1], limit)
            if not (piece := os.read(self.answers, 1 << 16)):
                status, log = self.stop(5)
                return Outcome("crashed", f"status {status}\n{log}", time.monotonic() - start)
            answer += piece
        return Outcome(*json.loads(answer), time.monotonic() - start)

    def stop(self, patience):
        """Gives the exit status and the end of the output."""
        if not self.log.closed:
            self.process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            os.close(self.answers)
            self.log.seek(0)
            self.output = self.log.read().decode(errors="replace")
            self.log.close()
        return self.process.wait(), shorten(self.output)


def shorten(text):
    half = LONGEST_LOG // 2
    return text if len(text) <= LONGEST_LOG else f"{text[:half]}\n...\n{text[-half:]}"


def run_jobs(jobs, environment, *, seconds, job_seconds=120, workers=1, wrapper=(), on_end=None):
    """Gives each job's outcome. `on_end` gets the status and output of each worker."""
    deadline, pending, outcomes = time.monotonic() + seconds, queue.SimpleQueue(), {}
    for job in jobs:
        pending.put(job)
        outcomes[job] = Outcome("not run", "the time was up")

    def work():
        worker = None
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                job = pending.get_nowait()
                worker = worker or Worker(environment, wrapper)
                outcome = outcomes[job] = worker.run(job, min(left, job_seconds))
                if outcome.status == "timed out" and left < job_seconds:
                    outcomes[job] = Outcome("not run", "the time was up while it ran")
                # After a bad access, CUDA refuses all further work of that process.
                if worker.log.closed or (outcome.status == "failed" and "CUDA" in outcome.detail):
                    finish(worker)
                    worker = None
        if worker:
            finish(worker)

    def finish(worker):
        ending = worker.stop(10 if on_end else 0)
        if on_end:
            on_end(*ending)

    with ThreadPoolExecutor(workers) as pool:
        for future in [pool.submit(work) for _ in range(workers)]:
            future.result()
    return outcomes


def serve(answers):
    for line in sys.stdin:
        module, _, key = line.strip().partition(":")
        try:
            answer = json.dumps(["passed", importlib.import_module(module).JOBS[key]()])
        except Exception as error:
            # This module is `__main__` here, so the jobs' class is another.
            if type(error).__name__ in (NotRunError.__name__, ModuleNotFoundError.__name__):
                answer = json.dumps(["not run", str(error)])
            else:
                answer = json.dumps(["failed", shorten(traceback.format_exc(limit=-8))])
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    with open(int(sys.argv[1]), "w") as stream:
        serve(stream)
