"""Starts processes in which PyTorch takes the simulator for a GPU. See test/gpu/Torch."""

import os
from importlib import metadata

import pytest
import simulator

RUNTIME = simulator.FOLDER / "libtorch-runtime.so"


def _has_cuda_13():
    """The stand-in has the structures of that version."""
    needs = metadata.requires("torch") or []
    return any(need.startswith("nvidia-") and "cu13" in need for need in needs)


needs_stand_in = pytest.mark.skipif(
    not RUNTIME.exists() or "ASAN_OPTIONS" in os.environ or not _has_cuda_13(),
    reason="it needs the simulator, a PyTorch for CUDA 13, and no sanitizer",
)


def make_environment(**settings):
    """The settings are those of `simulator.environment`."""
    return simulator.environment(**settings) | {
        "LD_PRELOAD": str(RUNTIME),
        "RUSHLIGHT_CHECK_SIMULATED": "1",
    }
