"""Eager PyTorch, and `torch.compile` with Inductor or Rushlight."""

import contextlib
import ctypes
import os
import shutil
import time
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

from .. import work
from ..case import Array, Case, Facts, Failure
from . import Engine


class Eager(Engine):
    def __init__(self, case: Case) -> None:
        torch.set_num_threads(case.threads)
        torch.set_grad_enabled(case.workload.is_training)
        loaded = work.load(case)
        self.model, self.inputs = loaded.model, loaded.get_sample(case.workload.sample)
        self.symbols = loaded.symbols
        self.forward = self.wrap(case)
        self.optimizer = None
        if case.workload.is_training:
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)

    def wrap(self, case: Case) -> Any:
        return self.model

    def call(self) -> Any:
        results = self.forward(*self.inputs)
        if self.optimizer:
            self.optimizer.zero_grad()
            results[0].backward()
            self.optimizer.step()
        return results

    def convert(self, results: Any) -> list[Array]:
        gradients = work.summarize_gradients(self.model) if self.optimizer else []
        return [work.to_array(each) for each in (*results, *gradients)]


class Unfrozen(Eager):
    def wrap(self, case: Case) -> Any:
        for tensor, dimensions in zip(self.inputs, self.symbols, strict=False):
            torch._dynamo.mark_dynamic(tensor, dimensions)
        options: dict[str, Any] = {"threads": case.threads, "cache": False}
        return torch.compile(self.model, backend="rushlight", options=options)


class Inductor(Eager):
    """It compiles each sample for its own sizes."""

    backend = "inductor"

    @classmethod
    def find_cache(cls, case: Case) -> Path:
        return case.folder / f"{cls.backend}{case.workload.sample}"

    def wrap(self, case: Case) -> Any:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.find_cache(case))
        torch._inductor.config.freezing = not case.workload.is_training
        # Its test of the C++ compiler takes many seconds, which are no part of compiling a model.
        torch._inductor.config.cpp.vec_isa_ok = True
        # Its vector code needs these symbols, which conda-forge's PyTorch loads but keeps private.
        with contextlib.suppress(OSError):
            ctypes.CDLL("libsleef.so.3", os.RTLD_GLOBAL | os.RTLD_NOLOAD)
        return torch.compile(self.model, backend=self.backend)


def fill_cache(case: Case, kind: type[Inductor] = Inductor) -> Facts:
    """Compiles from cold. Later runs find the kernels in the cache."""
    shutil.rmtree(kind.find_cache(case), ignore_errors=True)
    engine, seconds = kind(case), []
    for _ in range(2):
        start = time.perf_counter()
        engine.call()
        seconds.append(time.perf_counter() - start)
    if seconds[1] > case.call_limit:
        raise Failure(f"a call takes {seconds[1]:.0f} s, over the limit of {case.call_limit:g} s")
    return {"compile_seconds": seconds[0] - seconds[1]}
