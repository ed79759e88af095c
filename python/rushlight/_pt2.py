"""Opens a file of `torch.export.save`, for `load` and for the command."""

import importlib.util
import os
import signal
import sys

from . import _native
from ._errors import Error

# The exit status by which tools/rushlight/ExportedProgram.cpp knows a message from a program.
_REFUSAL = 3


def is_exported_program(path: str) -> bool:
    """Whatever is no zip file is left to the other readers, which say what it is."""
    if not (path.endswith(".pt2") and os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) in (b"PK\3\4", b"PK\5\6")


def open_exported_program(path: str) -> _native.Session:
    """The session is not compiled yet, and has the weights inside."""
    if not importlib.util.find_spec("torch"):
        raise Error(
            f"{path}: a .pt2 file needs PyTorch, which {sys.executable} lacks. Install it, or "
            "compile the file to a .rush file where it is installed"
        )
    from ._torch.pt2.reading import convert

    text, weights, interface = convert(path)
    session = _native.Session.from_text(path, text)
    _native.adopt_file(session, path, weights)
    session.python_interface = interface.dumps()
    return session


def main() -> None:
    """Takes a path and a descriptor, to which it writes a `.rush` file that has no code."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    path, descriptor = sys.argv[1:]
    with open(int(descriptor), "wb") as output:
        try:
            session = open_exported_program(path)
        except Error as error:
            output.write(str(error).encode(errors="backslashreplace"))
            sys.exit(_REFUSAL)
        _native.stream_rush_file(session, output.write)
