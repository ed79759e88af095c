"""ONNX Runtime on the CPU, with all of its graph optimisations, as is its default."""

import time
from typing import Any

import onnxruntime

from ..case import Case, forget_peak_memory
from . import Engine


class OnnxRuntime(Engine):
    file = "model.onnx"

    def __init__(self, case: Case) -> None:
        inputs = case.load_inputs()
        forget_peak_memory()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = case.threads
        start = time.perf_counter()
        self.session = onnxruntime.InferenceSession(
            case.folder / self.file, options, providers=["CPUExecutionProvider"]
        )
        self.compile_seconds = time.perf_counter() - start
        names = [each.name for each in self.session.get_inputs()]
        self.inputs = dict(zip(names, inputs, strict=True))

    def call(self) -> Any:
        return self.session.run(None, self.inputs)


class StaticInt8(OnnxRuntime):
    file = "static.onnx"


class DynamicInt8(OnnxRuntime):
    file = "dynamic.onnx"
