"""Checks Rushlight on this machine's GPU, times it, and writes one report. See docs/gpu.md."""

import argparse
import collections
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .supervisor import Outcome, run_jobs

BAD = "failed", "crashed", "timed out"
# The engine of each column of timings, and the variables that it runs with.
COLUMNS = {
    "Rushlight": ("rushlight", {}),
    "eager": ("eager", {}),
    "Inductor": ("inductor", {}),
    "no cuBLAS": ("rushlight", {"RUSHLIGHT_CUBLAS": "0"}),
    "no graphs": ("rushlight", {"RUSHLIGHT_CUDA_GRAPHS": "0"}),
}
SANITIZERS = "memcheck", "racecheck", "synccheck"
DECODING = "llama_8b_decoding"


class Check:
    def __init__(self, flags, environment):
        self.flags, self.environment, self.start = flags, environment, time.monotonic()
        self.size = "tiny" if flags.simulator else "full"
        # The outcomes of each stage, and the other sections of the report.
        self.stages, self.sections = {}, {}
        self.machine = {}

    def find_seconds(self, share):
        """Those left until that share of the whole time has passed."""
        return self.start + share * self.flags.seconds - time.monotonic()

    def run(self, stage, jobs, seconds, variables=(), **options):
        print(f"{stage}: {len(jobs)} jobs", file=sys.stderr, flush=True)
        names = {f"hardware.jobs:{job}": job for job in jobs}
        found = run_jobs(names, self.environment | dict(variables), seconds=seconds, **options)
        outcomes = {names[name]: outcome for name, outcome in found.items()}
        self.stages.setdefault(stage, {}).update(outcomes)
        return outcomes

    def describe_machine(self):
        found = self.run("Machine", ["machine", "op-cases"], self.find_seconds(0.15))
        if found["machine"].status == "passed":
            self.machine = found["machine"].detail
            self.op_cases = found["op-cases"].detail if found["op-cases"].status == "passed" else []
        facts = [
            f"- {name}: {fact}" for name, fact in self.machine.items() if isinstance(fact, str)
        ]
        if not self.flags.simulator and (tool := shutil.which("nvidia-smi")):
            query = [tool, "--query-gpu=name,driver_version,power.limit", "--format=csv,noheader"]
            facts.append(f"- nvidia-smi: {read_output(query)}")
        self.sections["Machine"] = "\n".join(facts)

    def sample(self, items):
        """All of them, but on the simulator just one."""
        return list(items)[: 1 if self.flags.simulator else None]

    def check_cases(self):
        """The longest and the most telling come first. They fill the caches for the timings."""
        names = sorted(self.machine["workloads"], key=lambda name: name != DECODING)
        engines = "rushlight", "inductor"
        jobs = [f"workload {name} {self.size} {each}" for name in names for each in engines]
        jobs += [f"torch {name}" for name in self.sample(self.machine["torch cases"])]
        jobs += [f"pairing {name}" for name in self.sample(self.machine["pairings"])]
        jobs += self.sample(["generation", "generation q8_0", "generation q4_k"])
        dtypes = "float16", "bfloat16", "float32", "float64"
        jobs += [f"odd-operands {dtype}" for dtype in self.sample(dtypes)]
        for level in ("O2", "O0"):
            jobs += [f"op {name} {level}" for name in self.sample(self.op_cases)]
            if level == "O2":
                jobs += [f"random {seed}" for seed in self.sample(range(500))]
        self.run("Cases", jobs, self.find_seconds(0.42), workers=self.flags.jobs, job_seconds=180)

    def check_captures(self):
        """A failed capture may spoil its process, and the first needs a fresh one."""
        jobs = [f"capture {moment}" for moment in ("cold", "warm", "freeing")]
        self.run("Captures", jobs, self.find_seconds(0.2), workers=min(self.flags.jobs, len(jobs)))

    def sanitize(self):
        tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
        if self.flags.sanitizer or self.flags.simulator:
            tool = self.flags.sanitizer
        if not tool:
            self.stages["Sanitizer"] = {"all": Outcome("not run", "there is no compute-sanitizer")}
            return
        size = "tiny" if self.flags.simulator else "small"
        jobs = [f"workload {name} {size}" for name in self.sample(self.machine["workloads"])]
        # Without PyTorch's cache each tensor is an allocation, whose bounds the sanitizer knows.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "RUSHLIGHT_CUBLAS": "0"}
        for number, name in enumerate(SANITIZERS):
            stage, endings = f"Sanitizer, {name}", []
            self.run(
                stage,
                jobs
                + [f"op {case} O2" for case in self.sample(self.op_cases[::12])] * (number == 0),
                self.find_seconds(0.6) / (len(SANITIZERS) - number),
                variables,
                workers=self.flags.jobs,
                wrapper=[
                    tool,
                    f"--tool={name}",
                    "--kernel-name=kns=rushlight",
                    "--error-exitcode=9",
                ],
                on_end=lambda *ending, endings=endings: endings.append(ending),
            )
            self.stages[stage]["verdict"] = judge_sanitizer(endings)

    def time(self):
        workloads, timings = self.machine["workloads"], {}
        for number, (column, (engine, variables)) in enumerate(COLUMNS.items()):
            jobs = {name: f"time {name} {self.size} {engine}" for name in workloads}
            if variables:
                jobs = {name: jobs[name] for name in workloads if is_affected(name, column)}
            # The first columns have the most to do, and the last may use what they leave.
            seconds = self.find_seconds(0.97) * min(1.5 / (len(COLUMNS) - number), 1)
            profile = [f"profile {DECODING} {self.size}"] if column == "no graphs" else []
            found = self.run(f"Timing, {column}", [*jobs.values(), *profile], seconds, variables)
            timings[column] = {name: found[job] for name, job in jobs.items()}
            self.sections["Timings"] = self.format_timings(timings)
            if profile and found[profile[0]].status == "passed" and not self.flags.simulator:
                self.sections["Profile of decoding"] = quote(found[profile[0]].detail)
            self.write_report()

    def format_timings(self, timings):
        def format_cell(outcome):
            if not outcome or outcome.status != "passed":
                return outcome.status if outcome else ""
            return (
                "ran"
                if self.flags.simulator
                else "{rate:.4g} ({ms:.3g} ms)".format(**outcome.detail)
            )

        rows = [["Work", "Unit", *timings, "First goal on an H100", "Tuned goal"]]
        rows.append(["---"] * len(rows[0]))
        for name, (unit, goals) in self.machine["workloads"].items():
            cells = [format_cell(column.get(name)) for column in timings.values()]
            rows.append([name, unit, *cells, *map(str, goals or ["", ""])])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def list_outcomes(self, *statuses):
        return [
            (stage, job, outcome)
            for stage, outcomes in self.stages.items()
            for job, outcome in outcomes.items()
            if outcome.status in statuses
        ]

    def write_report(self):
        faults, gaps = self.list_outcomes(*BAD), self.list_outcomes("not run")
        verdict = "FAILED" if faults or not self.machine else "Passed in part" if gaps else "Passed"
        place = "the simulator, which says nothing of speed" if self.flags.simulator else "a GPU"
        parts = [
            "# GPU check",
            f"{verdict} on {place}, in {time.monotonic() - self.start:.0f} s. "
            f"Faults: {len(faults)}. Jobs that did not run: {len(gaps)}.",
            "\n".join(f"- {stage}: {count_statuses(each)}" for stage, each in self.stages.items()),
        ]
        for title, text in self.sections.items():
            parts += [f"## {title}", text]
        reasons = collections.defaultdict(list)
        for stage, job, outcome in gaps:
            reasons[f"{stage}: {outcome.detail}"].append(job)
        if reasons:
            parts += [
                "## Not run",
                "\n".join(f"- {why} ({', '.join(jobs)})" for why, jobs in reasons.items()),
            ]
        for stage, job, outcome in faults:
            parts += [f"## {stage}: `{job}` {outcome.status}", quote(outcome.detail)]
        self.flags.report.write_text("\n\n".join(parts) + "\n")
        return verdict


def is_affected(workload, column):
    is_loop = not workload.startswith(("matmul", "convolution", "causal", DECODING))
    return workload in (DECODING, "rms_norm") if column == "no graphs" else not is_loop


def judge_sanitizer(endings):
    """It must also have run to its summary, as silence proves nothing."""
    summarized = [(status, log) for status, log in endings if "SUMMARY" in log]
    if faults := [log for status, log in summarized if status != 0]:
        return Outcome("failed", "\n".join(faults[:3]))
    if reports := [log for _, log in endings if "SUMMARY" not in log and "=========     " in log]:
        return Outcome("failed", "\n".join(reports[:3]))
    if not summarized or len(summarized) < len(endings):
        return Outcome("not run", "it was cut off before its summary")
    return Outcome("passed")


def count_statuses(outcomes):
    counts = collections.Counter(outcome.status for outcome in outcomes.values())
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def quote(text):
    return f"```text\n{text.rstrip()}\n```"


def read_output(command):
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except subprocess.TimeoutExpired:
        return "it does not answer"


def parse_flags():
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default="gpu-check.md", help="where it goes (%(default)s)")
    add("--seconds", type=float, default=560, help="the time for all of it (%(default)s)")
    cores = min(len(os.sched_getaffinity(0)), 12)
    add("--jobs", type=int, default=cores, help="how many cases run at once (%(default)s)")
    add("--sanitizer", metavar="PATH", help="of compute-sanitizer, if it is not on the PATH")
    add("--simulator", action="store_true", help="try the script itself, at tiny sizes")
    return parser.parse_args()


def main():
    flags = parse_flags()
    environment = dict(os.environ)
    if flags.simulator:
        from torch_simulation import make_environment

        environment = make_environment()
    with tempfile.TemporaryDirectory() as caches:
        environment |= {
            "RUSHLIGHT_CACHE_DIR": f"{caches}/rushlight",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "4",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "2",
        }
        check = Check(flags, environment)
        try:
            check.describe_machine()
            stages = check.check_captures, check.check_cases, check.sanitize, check.time
            for stage in stages if check.machine else ():
                check.write_report()
                stage()
        finally:
            verdict = check.write_report()
    print(f"{verdict}: see {flags.report}")
    sys.exit(verdict == "FAILED")


if __name__ == "__main__":
    main()
