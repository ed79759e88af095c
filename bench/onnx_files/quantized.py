"""The float files, after ONNX Runtime's own quantiser or optimizer."""

from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

from .catalog import Samples, prepare


def _quantize_statically(path: Path, source: str, form: QuantFormat) -> Samples:
    """Weights get seven bits, as ONNX Runtime's sums would otherwise saturate without VNNI."""
    original, samples = prepare(source, path.parent)
    feeds = iter(samples.values())
    quantization.quantize_static(
        original,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        form,
        per_channel=True,
        reduce_range=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )
    return samples


def resnet50_qdq(path: Path) -> Samples:
    return _quantize_statically(path, "resnet50", QuantFormat.QDQ)


def resnet50_qoperator(path: Path) -> Samples:
    return _quantize_statically(path, "resnet50", QuantFormat.QOperator)


def mobilenet_qdq(path: Path) -> Samples:
    return _quantize_statically(path, "mobilenet", QuantFormat.QDQ)


def minilm_fused(path: Path) -> Samples:
    original, samples = prepare("minilm", path.parent)
    optimizer.optimize_model(str(original), "bert", opt_level=0).save_model_to_file(str(path))
    return samples


def minilm_q4(path: Path) -> Samples:
    original, samples = prepare("minilm", path.parent)
    quantizer = MatMulNBitsQuantizer(
        onnx.load(original), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return samples
