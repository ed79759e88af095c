from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

version: str

class Error(RuntimeError): ...

class HostType:
    def __init__(self, value: object, /) -> None: ...

class CompileOptions:
    functions: list[str]
    optimize: bool
    cpu: str
    salvage: bool
    returns: list[str]
    input_types: dict[int, HostType]
    points_at_origins: bool
    uses_cache: bool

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
    def compile(self, weights: Weights, options: CompileOptions, /) -> ProgramFile: ...
    def export(self, as_linalg: bool, appends_weights: bool, legal_ops: Sequence[str]) -> str: ...
    def load(self, weights: Weights, threads: int | None) -> Executable: ...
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

def is_op_defined(name: str, /) -> bool: ...
def save_arrays(path: str, arrays: dict[str, Any], /) -> None: ...
