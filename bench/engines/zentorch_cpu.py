"""AMD's zentorch, a backend of `torch.compile` that builds on Inductor.

It needs an older PyTorch than the other engines do, so its process must not have imported one.
"""

import importlib
import sys

from ..case import Case, Facts, Failure, find_zentorch

if not (find_zentorch() / "zentorch").exists():
    raise Failure("zentorch is not installed; scripts/bench installs it on AMD's CPUs")
sys.path.insert(0, str(find_zentorch()))
importlib.import_module("zentorch")

from . import pytorch  # noqa: E402


class Zentorch(pytorch.Inductor):
    backend = "zentorch"
    note = f"it runs on PyTorch {sys.modules['torch'].__version__}"


def fill_cache(case: Case) -> Facts:
    return pytorch.fill_cache(case, Zentorch)
