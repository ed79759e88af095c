"""What the reports of `inspect` and `profile` share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

MOST_ROWS = 10


@dataclass(frozen=True)
class Op:
    """An op of the model.

    Attributes:
        name: Such as `aten.linear`.
        module: The innermost module that runs it, such as `encoder.layer.3.output.dense`. It is
            empty for the model's own ops, and where the program does not say.
        file: The Python file that calls it, or else the program's own.
        line: The line in that file, or 0.
    """

    name: str
    module: str
    file: str
    line: int


def format_place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}" if line else ""


def _make_printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]


def format_table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], most_rows: int | None
) -> str:
    """A heading that starts with ">" aligns its column to the right. No rows give no text."""
    if not rows:
        return ""
    shown = [list(map(_make_printable, row)) for row in rows[:most_rows]]
    cells = [[heading.removeprefix(">") for heading in headings], *shown]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    lines = ["", title]
    for row in cells:
        parts = zip(aligners, row, widths, strict=True)
        lines.append("".join(f"  {align(cell, width)}" for align, cell, width in parts).rstrip())
    if len(rows) > len(shown):
        lines.append(f"  ... and {len(rows) - len(shown)} more")
    return "\n".join([*lines, ""])
