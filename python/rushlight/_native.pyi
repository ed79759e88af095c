from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

version: str

class Error(RuntimeError): ...

class HostType:
    def __init__(self, value: object, /) -> None: ...

class BuildOptions:
    functions: list[str]
    optimize: bool
    cpu: str
    salvage: bool
    returns: list[str]
    input_types: dict[int, HostType]
    points_at_origins: bool
    def split_among_ranks(self) -> None: ...

class Ranks:
    def __init__(self, prefix: str, /) -> None: ...
    def leave(self) -> None: ...

class Weights:
    seed: int | None
    def add_file(self, path: str, scope: str, /) -> None: ...
    def add_array(self, key: str, array: object, /) -> None: ...
    def add_embedded(self, file: ProgramFile, /) -> None: ...

class Executable: ...

_Description: TypeAlias = tuple[
    Literal["tensor", "scalar", "none"], str, tuple[int | str, ...], bool
]

class ProgramFile:
    python_interface: str
    @staticmethod
    def open(path: str, /) -> ProgramFile: ...
    @staticmethod
    def from_text(name: str, text: str, /) -> ProgramFile: ...
    @property
    def input_names(self) -> dict[str, list[str]]: ...
    @property
    def functions(self) -> list[str]: ...
    @property
    def has_state(self) -> bool: ...
    @property
    def has_weights(self) -> bool: ...
    def describe(self, function: int, /) -> tuple[list[_Description], list[_Description]]: ...
    @property
    def is_split(self) -> bool: ...
    def holds_code_for(self, options: BuildOptions, /) -> bool: ...
    def load(
        self, weights: Weights, threads: int | None, ranks: Ranks | None = None
    ) -> Executable: ...
    def save(
        self,
        weights: Weights,
        path: str,
        embedded_keys: Sequence[str] | None,
        externalized_path: str | None,
    ) -> None: ...

class Caller:
    def __init__(
        self,
        executable: Executable,
        function: int,
        names: Sequence[str],
        prefers_torch: bool,
        input_orders: Sequence[Sequence[int]],
        result_orders: Sequence[Sequence[int]],
        /,
    ) -> None: ...
    def __call__(self, *inputs: object) -> list[Any]: ...

def get_launched_rank() -> int: ...
def save_arrays(path: str, arrays: dict[str, Any], /) -> None: ...
