"""Names what to install when a package of the `llm` extra is missing."""

import contextlib
from collections.abc import Iterator

from .._errors import Error


@contextlib.contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """Goes around late imports."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"{purpose} needs the package '{error.name}'; pip install \"rushlight[llm]\"",
            "unsupported",
        ) from None
