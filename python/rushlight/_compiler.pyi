from collections.abc import Sequence
from typing import TypeAlias

from ._native import BuildOptions, Session

# An op's name, module, file and line.
_Op: TypeAlias = tuple[str, str, str, int]

class LaunchDescription:
    @property
    def main_op(self) -> _Op: ...
    @property
    def ops(self) -> list[_Op]: ...
    # Its operations, its bytes and its extents.
    def measure(self, integers: Sequence[int], /) -> tuple[float, float, str]: ...

class Instruments:
    def list_launches(self, function: str, /) -> list[LaunchDescription]: ...
    def list_suspects(self, function: str, /) -> list[tuple[str, _Op]]: ...

def instrument(
    session: Session,
    options: BuildOptions,
    checks_finite: bool,
    describes_launches: bool,
    threads: int,
    /,
) -> tuple[Session, Instruments]: ...

# The report as JSON and as text, the drawing's source, and each op with its type.
def inspect(
    session: Session, options: BuildOptions, sizes: dict[str, int], threads: int, /
) -> tuple[str, str, str, list[tuple[_Op, str]]]: ...
def render_svg(dot: str, /) -> str: ...
def open_model(session: Session, path: str, /) -> None: ...
def compile(
    session: Session,
    options: BuildOptions,
    takes_all_public: bool,
    uses_cache: bool,
    threads: int,
    /,
) -> Session: ...
def export(
    session: Session, output_type: str, appends_weights: bool, legal_ops: Sequence[str], /
) -> str: ...
def is_op_defined(name: str, /) -> bool: ...
def list_block_formats() -> list[tuple[str, int, int, int]]: ...
def list_op_families() -> dict[str, list[str]]: ...
def list_op_synonyms() -> dict[str, str]: ...
