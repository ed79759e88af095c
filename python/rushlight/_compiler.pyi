from collections.abc import Sequence

from ._native import BuildOptions, ProgramFile, Weights

def compile(
    file: ProgramFile, weights: Weights, options: BuildOptions, uses_cache: bool, threads: int, /
) -> ProgramFile: ...
def export(
    file: ProgramFile, as_linalg: bool, appends_weights: bool, legal_ops: Sequence[str], /
) -> str: ...
def is_op_defined(name: str, /) -> bool: ...
