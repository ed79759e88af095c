"""llama.cpp, from the source folder that LLAMA_CPP names, built in its `build`."""

import ctypes
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..case import Array, Failure


def find_source() -> Path:
    source = Path(os.environ.get("LLAMA_CPP", "")).resolve()
    if not (source / "build/bin/libllama.so").exists():
        raise Failure("LLAMA_CPP names no folder with build/bin/libllama.so; use scripts/bench")
    return source


def build_shim(path: Path) -> None:
    source = find_source()
    libraries = source / "build/bin"
    flags = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", "-lllama"]
    flags += [f"-Wl,-rpath,{libraries}", "-O2", "-shared", "-fPIC", f"-o{path}"]
    subprocess.run(["cc", str(Path(__file__).with_name("llama_shim.c")), *flags], check=True)


def _load_shim(path: Path) -> ctypes.CDLL:
    shim, address, integer = ctypes.CDLL(str(path)), ctypes.c_void_p, ctypes.c_int
    shim.open_model.restype = address
    shim.count_logits.argtypes = [address]
    shim.read_tokens.argtypes = [address, integer, address, integer, integer]
    shim.read_tokens.restype = ctypes.POINTER(ctypes.c_float)
    shim.llama_print_system_info.restype = ctypes.c_char_p
    return shim


def list_features(shim: Path) -> list[str]:
    return re.findall(r"(\w+) = 1", _load_shim(shim).llama_print_system_info().decode())


def quantize(shim: Path, source: Path, target: Path, file_type: int) -> None:
    if _load_shim(shim).quantize(bytes(source), bytes(target), file_type):
        raise Failure(f"llama.cpp cannot quantise {source}")


class LlamaCpp:
    def __init__(self, shim: Path, file: Path, threads: int, length: int, uses_flash: bool) -> None:
        self._shim = _load_shim(shim)
        self._context = self._shim.open_model(bytes(file), threads, length, uses_flash)
        if not self._context:
            raise Failure("it cannot load the model")
        self._vocabulary = self._shim.count_logits(self._context)

    def _read(self, start: int, tokens: list[int], wanted: int) -> Array:
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        logits = self._shim.read_tokens(self._context, start, array, len(tokens), wanted)
        if not logits:
            raise Failure("llama_process fails")
        return np.ctypeslib.as_array(logits, (wanted, self._vocabulary))

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        start, tokens = 0, prompt
        for _ in range(count):
            token = int(self._read(start, tokens, 1).argmax())
            start, tokens = start + len(tokens), [token]
            yield token

    def score(self, tokens: list[int]) -> Array:
        return self._read(0, tokens, len(tokens)).copy()
