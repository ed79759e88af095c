"""Makes int8 models with the peers' own tools, from the model in f32."""

import shutil
from types import SimpleNamespace
from typing import Any

import nncf
import onnx
import onnxruntime.quantization
import openvino
from onnxruntime.transformers import optimizer

from . import onnx_exports, work
from .case import Array, Case, Facts, Failure
from .models import Work

# The ops of an encoder that ONNX Runtime quantises. The others would only lose accuracy.
_PRODUCTS = ["MatMul", "Attention"]


def _find_encoder(loaded: Work) -> Any:
    """None if the model is not from transformers."""
    return next((each for each in loaded.model.modules() if hasattr(each, "config")), None)


def _list_calibration(loaded: Work) -> list[list[Array]]:
    return [[work.to_array(each) for each in inputs] for inputs in loaded.calibration]


def make_fused_onnx(case: Case) -> Facts:
    """Prepares the model as ONNX Runtime's guide to quantisation asks."""
    loaded, path = work.load(case, is_for_peer=True), case.folder / "fused.onnx"
    shutil.copy(case.folder / "model.onnx", path)
    if encoder := _find_encoder(loaded):
        sizes = encoder.config.num_attention_heads, encoder.config.hidden_size
        fused = optimizer.optimize_model(str(path), "bert", *sizes)
        if not fused.is_fully_optimized():
            raise Failure("its optimiser does not recognise the whole model")
        fused.save_model_to_file(str(path))
    onnxruntime.quantization.quant_pre_process(
        path, path, skip_optimization=bool(encoder), auto_merge=True, guess_output_rank=True
    )
    return {}


def _get_options(case: Case, name: str) -> dict[str, Any]:
    return {
        "model_input": case.folder / "fused.onnx",
        "model_output": case.folder / name,
        "per_channel": True,
        "weight_type": onnxruntime.quantization.QuantType.QInt8,
        # ONNX cannot infer the results of the fused ops.
        "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT},
    }


def quantize_onnx_dynamically(case: Case) -> Facts:
    options = _get_options(case, "dynamic.onnx")
    onnxruntime.quantization.quantize_dynamic(**options, op_types_to_quantize=_PRODUCTS)
    return {}


def quantize_onnx_statically(case: Case) -> Facts:
    loaded, options = work.load(case, is_for_peer=True), _get_options(case, "static.onnx")
    names = onnx_exports.name_inputs(loaded)
    feeds = (dict(zip(names, each, strict=True)) for each in _list_calibration(loaded))
    if _find_encoder(loaded):
        # Only this format has an int8 form of the fused attention.
        options["quant_format"] = onnxruntime.quantization.QuantFormat.QOperator
        options["op_types_to_quantize"] = _PRODUCTS
    onnxruntime.quantization.quantize_static(
        **options,
        calibration_data_reader=SimpleNamespace(get_next=lambda: next(feeds, None)),
        activation_type=onnxruntime.quantization.QuantType.QUInt8,
    )
    return {}


def quantize_with_nncf(case: Case) -> Facts:
    loaded = work.load(case, is_for_peer=True)
    calibration = _list_calibration(loaded)
    quantized = nncf.quantize(
        openvino.Core().read_model(case.folder / "model.onnx"),
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER if _find_encoder(loaded) else None,
    )
    openvino.save_model(quantized, case.folder / "nncf.xml", compress_to_fp16=False)
    return {}
