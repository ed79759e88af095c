"""llama.cpp with its default settings, from the installation that LLAMA_CPP_PREFIX names."""

import ctypes
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..case import Array, Case, Failure, forget_peak_memory
from . import Engine, time_command


def _load_library() -> ctypes.CDLL:
    prefix = Path(os.environ.get("LLAMA_CPP_PREFIX", "/usr"))
    if not (prefix / "include/llama.h").exists():
        raise Failure("llama.cpp is not installed; set LLAMA_CPP_PREFIX")
    with tempfile.TemporaryDirectory() as folder:
        source, shim = Path(__file__).with_name("llama_shim.c"), f"{folder}/shim.so"
        flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
        time_command(os.environ.get("CC", "cc"), "-shared", "-fPIC", source, *flags, "-o", shim)
        library = ctypes.CDLL(shim)
    address, integer = ctypes.c_void_p, ctypes.c_int
    library.open_model.restype = address
    library.count_logits.argtypes = [address]
    library.read_tokens.argtypes = [address, integer, address, integer]
    library.read_tokens.restype = ctypes.POINTER(ctypes.c_float)
    library.llama_print_system_info.restype = ctypes.c_char_p
    return library


class LlamaCpp(Engine):
    def __init__(self, case: Case) -> None:
        self.tokens = case.load_inputs()[0].ravel().astype(np.int32)
        (prompt,) = case.load_arrays("prompt")
        forget_peak_memory()
        os.environ["OMP_NUM_THREADS"] = str(case.threads)
        self.library, self.position = _load_library(), len(prompt)
        path, length = bytes(case.folder / "model.gguf"), len(prompt) + len(self.tokens)
        self.context = self.library.open_model(path, case.threads, length)
        if not self.context:
            raise Failure("it cannot load the model")
        features = re.findall(r"(\w+) = 1", self.library.llama_print_system_info().decode())
        self.note = f"this build's CPU features are {', '.join(features) or 'none'}"
        if len(prompt):
            self._read(0, prompt)

    def _read(self, position: int, tokens: Array) -> Any:
        logits = self.library.read_tokens(self.context, position, tokens.ctypes.data, len(tokens))
        if not logits:
            raise Failure("llama_decode fails")
        return logits

    def call(self) -> Any:
        return self._read(self.position, self.tokens)

    def convert(self, results: Any) -> list[Array]:
        shape = 1, 1, self.library.count_logits(self.context)
        return [np.ctypeslib.as_array(results, shape).copy()]
