"""Puts the executables of an installed package on the PATH."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def _execute(name: str) -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def rushlight() -> NoReturn:
    _execute("rushlight")


def rushlight_opt() -> NoReturn:
    _execute("rushlight-opt")
