from collections.abc import Sequence

from ._native import BuildOptions, Session

def compile(
    session: Session,
    options: BuildOptions,
    takes_all_public: bool,
    uses_cache: bool,
    threads: int,
    /,
) -> Session: ...
def export(
    session: Session, as_linalg: bool, appends_weights: bool, legal_ops: Sequence[str], /
) -> str: ...
def is_op_defined(name: str, /) -> bool: ...
def list_op_families() -> dict[str, list[str]]: ...
def list_op_synonyms() -> dict[str, str]: ...
