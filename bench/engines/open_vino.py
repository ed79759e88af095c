"""OpenVINO on the CPU, set for the lowest latency."""

import time
from typing import Any

import openvino

from ..case import Array, Case, forget_peak_memory
from . import Engine


class OpenVino(Engine):
    file = "model.onnx"

    def __init__(self, case: Case) -> None:
        inputs = case.load_inputs()
        forget_peak_memory()
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": case.threads}
        # Its default is bf16 on a CPU that has those instructions, even for a model in f32.
        if not case.workload.narrowing:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        start = time.perf_counter()
        model = openvino.Core().compile_model(case.folder / self.file, "CPU", settings)
        self.compile_seconds = time.perf_counter() - start
        self.request = model.create_infer_request()
        for number, array in enumerate(inputs):
            self.request.set_input_tensor(number, openvino.Tensor(array))

    def call(self) -> Any:
        return self.request.infer(share_outputs=True)

    def convert(self, results: Any) -> list[Array]:
        return list(results.to_tuple())


class Int8(OpenVino):
    file = "nncf.xml"
