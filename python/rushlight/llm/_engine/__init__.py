"""From token ids to token ids, for many sequences at once. It needs NumPy only."""

from .engine import Engine, Generation
from .requests import Choice, Constraint, FinishReason, Request, Sampling, Source, Usage
from .runner import CapturedRunner, Runner
from .sharktank import SharktankRunner

__all__ = [
    "CapturedRunner",
    "Choice",
    "Constraint",
    "Engine",
    "FinishReason",
    "Generation",
    "Request",
    "Runner",
    "Sampling",
    "SharktankRunner",
    "Source",
    "Usage",
]
