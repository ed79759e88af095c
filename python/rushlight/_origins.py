"""Builds running code again from its source, to check it or to learn what it does."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _forks, _native

if TYPE_CHECKING:
    from ._compiler import Instruments


def import_compiler() -> ModuleType:
    """LLVM takes more memory than a small model, so it is loaded only when it is needed."""
    with _forks.importing:
        from . import _compiler

    return _compiler


class Origin:
    """What the code of one function is built from."""

    def __init__(
        self,
        open_source: Callable[[], tuple[_native.Session, _native.BuildOptions]],
        function: str,
        flags: Mapping[str, Any],
    ) -> None:
        """`open_source` gives a session with the weights, and options that are the caller's own."""
        self.open_source, self.function, self.flags = open_source, function, flags

    def count_threads(self) -> int:
        return _native.count_threads(self.flags.get("threads"))

    def build(self, *, describes_launches: bool) -> tuple[_native.Session, "Instruments"]:
        """The code has the checks of `check_finite`, if the flags ask for them."""
        checks_finite = bool(self.flags.get("check_finite"))
        built: tuple[_native.Session, Instruments] = import_compiler().instrument(
            *self.open_source(), checks_finite, describes_launches, self.count_threads()
        )
        return built
