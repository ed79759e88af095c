"""Times the engines in turn on one file, and checks that they compute the same model."""

import contextlib
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..case import Failure
from ..processes import Child
from ..runner import Limits
from . import files, worker
from .worker import OURS, PEERS

_TIME_LIMIT = 900
# Rounding gives a tenth of this divergence between two engines, and a fault ten times as much.
_DISAGREEMENT = 0.1


@dataclass(frozen=True)
class Settings:
    cache: Path
    engines: list[str]
    prompt_lengths: list[int]
    steps: int
    rounds: int
    threads: int
    measures_divergence: bool

    @property
    def shim(self) -> Path:
        return self.cache / "shim.so"


@dataclass
class Figures:
    """One engine on one file."""

    start_seconds: float
    # By the prompt's length, for each round. A time of decoding is that of one step.
    prefill_seconds: dict[int, list[float]] = field(default_factory=dict)
    decode_seconds: dict[int, list[float]] = field(default_factory=dict)
    peak_bytes: int = 0
    divergence: float | None = None


@dataclass
class Race:
    name: str
    sizes: files.Sizes
    # In bytes a second.
    bandwidth: float
    figures: dict[str, Figures]


class _Process(Child):
    def __init__(self, name: str, settings: Settings) -> None:
        self._name, self._log = name, settings.cache / f"{name}.log"
        super().__init__(self._log, has_torch=False)

    def call(self, function: str, *arguments: object) -> Any:
        try:
            name = f"generation.{function}"
            return self.ask(name, *arguments, activity=function, seconds=_TIME_LIMIT)
        except Failure as failure:
            raise Failure(f"{self._name}: {failure}; see {self._log}") from None


def _start(process: _Process, engine: str, file: Path, settings: Settings) -> tuple[float, bool]:
    length = max(512, *settings.prompt_lengths) + settings.steps
    seconds, has_torch = process.call(
        "worker:start", engine, settings.shim, file, settings.threads, length
    )
    return seconds, has_torch


def prepare(model: str, format_: str, settings: Settings) -> tuple[Path, files.Sizes, Path | None]:
    """Makes the file and any reference logits, and has Rushlight's first start behind it."""
    with contextlib.closing(_Process("preparing", settings)) as process:
        file = process.call("files:make_gguf", settings.cache, settings.shim, model, format_)
        reference = None
        if model == files.TRAINED and settings.measures_divergence:
            reference = process.call("files:make_reference", settings.cache)
        if OURS in settings.engines:
            _start(process, OURS, file, settings)
    return file, files.read_sizes(file), reference


def _check_agreement(processes: dict[str, _Process], tokens: list[int]) -> None:
    logits = {engine: each.call("worker:score", tokens) for engine, each in processes.items()}
    for peer in PEERS.keys() & logits.keys() if OURS in logits else ():
        divergence = worker.measure_divergence(logits[peer], logits[OURS])
        if not divergence < _DISAGREEMENT:
            raise Failure(f"wrong results: the divergence from {peer} is {divergence:.2g}")


def run(model: str, format_: str, settings: Settings, limits: Limits) -> Race:
    file, sizes, reference = prepare(model, format_, settings)
    generator = np.random.default_rng(0)
    processes, figures, bandwidths = {}, {}, []
    with contextlib.ExitStack() as stack:
        for engine in settings.engines:
            processes[engine] = stack.enter_context(contextlib.closing(_Process(engine, settings)))
            seconds, has_torch = _start(processes[engine], engine, file, settings)
            if has_torch:
                raise Failure(f"{engine}: a later start imports PyTorch")
            figures[engine] = Figures(seconds)
        for number in range(settings.rounds):
            for length in settings.prompt_lengths:
                # Each prompt is new, so no engine can reuse a prefix.
                prompt = generator.integers(sizes.vocabulary, size=length).tolist()
                for engine in settings.engines[:: -1 if number % 2 else 1]:
                    request = "worker:time_generation", prompt, settings.steps
                    prefill, decode = processes[engine].call(*request)
                    figures[engine].prefill_seconds.setdefault(length, []).append(prefill)
                    figures[engine].decode_seconds.setdefault(length, []).append(decode)
                    # Other tenants move it from second to second.
                    bandwidths.append(limits.measure("memory"))
        for engine, process in processes.items():
            figures[engine].peak_bytes = process.read_peak_memory()
            if reference:
                figures[engine].divergence = process.call(
                    "worker:compare_with_reference", reference
                )
        _check_agreement(processes, generator.integers(sizes.vocabulary, size=48).tolist())
    return Race(file.stem, sizes, statistics.median(bandwidths), figures)
