"""Text for people. What comes from a model or its files must not steer their terminal."""

import contextlib
import sys

# As the other commands write them: each byte of a control character as in `\1B`.
_ESCAPES = {
    code: "".join(f"\\{byte:02X}" for byte in chr(code).encode())
    for code in (*range(0x20), *range(0x7F, 0xA0))
    if chr(code) not in "\n\t"
}


def make_printable(text: str) -> str:
    return text.translate(_ESCAPES)


def print_to_stderr(text: str) -> None:
    """Does nothing if there is none that takes it."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(make_printable(text), file=sys.stderr, flush=True)


def report(message: str) -> None:
    print_to_stderr(f"rushlight: {message}")
