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
import shutil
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


class Worker:
    """A process that reads the names of jobs, and answers each with a line of JSON.

    The pipes have names, as a `wrapper` such as the sanitizer need not hand on descriptors.
    """

    def __init__(self, environment, wrapper):
        self.folder = Path(tempfile.mkdtemp())
        self.jobs, self.answers = (self._open_pipe(name) for name in ("jobs", "answers"))
        # The exit status and the output, once it has stopped.
        self.ending = None
        paths = [*map(str, FOLDERS), *filter(None, [environment.get("PYTHONPATH")])]
        command = [sys.executable, "-Xfaulthandler", "-m", "hardware.supervisor", self.folder]
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen(
                [*wrapper, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment | {"PYTHONPATH": os.pathsep.join(paths)},
                start_new_session=True,
            )

    def _open_pipe(self, name):
        os.mkfifo(self.folder / name)
        return os.open(self.folder / name, os.O_RDWR)

    def run(self, job, limit):
        start, answer = time.monotonic(), b""
        os.write(self.jobs, f"{job}\n".encode())
        while not answer.endswith(b"\n"):
            if select.select([self.answers], [], [], 0.1)[0]:
                answer += os.read(self.answers, 1 << 16)
            elif self.process.poll() is not None:
                status, log = self.stop(0)
                return Outcome("crashed", f"status {status}\n{log}")
            elif time.monotonic() - start > limit:
                return Outcome("timed out", self.stop(0)[1])
        return Outcome(*json.loads(answer))

    def stop(self, patience):
        """Gives its `ending`."""
        if not self.ending:
            os.close(self.jobs)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            os.close(self.answers)
            log = (self.folder / "log").read_text(errors="replace")
            shutil.rmtree(self.folder)
            self.ending = self.process.wait(), shorten(log)
        return self.ending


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
                if worker.ending or (outcome.status == "failed" and "CUDA" in outcome.detail):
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


def serve(jobs, answers):
    for line in jobs:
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
    with open(f"{sys.argv[1]}/jobs") as given, open(f"{sys.argv[1]}/answers", "w") as answered:
        serve(given, answered)
