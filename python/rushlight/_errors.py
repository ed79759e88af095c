"""The one exception that the package raises. The native code makes it too."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

# docs/python.md says what each means.
ErrorKind = Literal[
    "usage",
    "unknown_function",
    "no_default_function",
    "untyped_input",
    "aliased_arguments",
    "unsupported",
    "fault",
    "out_of_memory",
    "internal",
    "other",
]


class Diagnostic(NamedTuple):
    """One of the compiler's errors. `file` is empty, and `line` 0, where it is not known."""

    file: str
    line: int
    # The cause alone.
    message: str
    # Whole lines for people: the place and the cause, then any quotation and notes.
    text: str


class Error(RuntimeError):
    """A fault in a program, its data or the way in which it is called.

    The message is for people, and its wording may change. Code should go by `kind`.
    """

    __module__ = "rushlight"

    def __init__(
        self, message: str = "", kind: ErrorKind = "other", diagnostics: Iterable[Diagnostic] = ()
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.diagnostics = tuple(diagnostics)
