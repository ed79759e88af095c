"""Puts the executables of an installed package on the PATH."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def _execute(name: str) -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def rushlight() -> NoReturn:
    # The executable hands `generate` and the like back to this Python.
    os.environ["RUSHLIGHT_PYTHON"] = sys.executable
    _execute("rushlight")


def rushlight_opt() -> NoReturn:
    _execute("rushlight-opt")
