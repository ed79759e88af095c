"""Calls a model's functions for the engine."""

from typing import Protocol

from ..._program import Program
from .._description import Description


class Runner(Protocol):
    description: Description


class CapturedRunner:
    """Runs a program with the functions that `_description.py` describes."""

    def __init__(self, program: Program, description: Description) -> None:
        self.description = description
