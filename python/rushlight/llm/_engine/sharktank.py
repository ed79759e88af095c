"""Runs an export from sharktank."""

from ..._program import Program
from .._description import Description


class SharktankRunner:
    description: Description

    def __init__(self, program: Program) -> None:
        """`program` has all the export's functions `prefill_bsN` and `decode_bsN`."""
        raise NotImplementedError
