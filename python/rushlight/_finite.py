"""The error of `check_finite=True`."""

from collections.abc import Callable, Sequence
from typing import Any

from ._errors import Error

# Each message that a check may end with, and the name, module, file and line of its op.
Suspects = Sequence[tuple[str, tuple[str, str, str, int]]]


class NonFiniteError(Error):
    """`check_finite=True` has found where a NaN or an infinity comes from. Its `kind` is "fault".

    Attributes:
        op: The op that is to blame, such as `aten.div.Tensor`.
        module: The module that runs it, such as `encoder.layer.3.attention`, or else empty.
        file: The file that calls the op.
        line: The line in that file.
    """

    __module__ = "rushlight"

    op = module = file = ""
    line = 0


def name_culprits(
    call: Callable[..., Sequence[Any]], suspects: Suspects
) -> Callable[..., Sequence[Any]]:
    """Gives a call that raises `NonFiniteError` where a check of this one fails."""

    def checked_call(*arguments: Any) -> Sequence[Any]:
        try:
            return call(*arguments)
        except Error as error:
            first_line, newline, notes = str(error).partition("\n")
            culprit = next((op for text, op in suspects if first_line.endswith(text)), None)
            if culprit is None:
                raise
        import linecache

        _, _, file, line = culprit
        source = linecache.getline(file, line).strip()
        quotation = f"\n    {source}" if source else ""
        if not first_line.startswith(f"{file}:{line}:"):
            quotation = f"\n{file}:{line}: note: exported from here{quotation}"
        found = NonFiniteError(f"{first_line}{quotation}{newline}{notes}", "fault")
        found.op, found.module, found.file, found.line = culprit
        raise found

    return checked_call
