"""The files of the race, and the inputs that each is given."""

import importlib
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from ..case import Array

Inputs = dict[str, Array]
# A file is timed on each of these. A lone one has no name.
Samples = dict[str, Inputs]


@dataclass(frozen=True)
class Recipe:
    title: str
    # The module whose function, of the recipe's name, writes the file and gives its samples.
    module: str
    # Of the largest difference from ONNX Runtime, as a share of the largest element.
    tolerance: float = 1e-4


RECIPES = {
    "minilm": Recipe("all-MiniLM-L6-v2", "downloads"),
    # A sum that differs in its last bit may round to the next code.
    "minilm_quantized": Recipe("all-MiniLM-L6-v2, quantised", "downloads", 0.2),
    "piper": Recipe("Piper, ljspeech-medium", "downloads", 1e-3),
    "resnet50": Recipe("ResNet-50", "exports"),
    "resnet50_dynamic": Recipe("ResNet-50, any image size", "exports"),
    "detr": Recipe("DETR, 480 by 416", "exports"),
    "faster_rcnn": Recipe("Faster R-CNN on MobileNetV3", "exports"),
    "whisper_encoder": Recipe("Whisper-tiny's encoder", "exports"),
    "mobilenet": Recipe("MobileNetV3-large", "exports"),
    "dinov2": Recipe("DINOv2-small", "exports"),
    "distilgpt2_step": Recipe("DistilGPT-2, a step after 127 tokens", "exports"),
    "resnet50_qdq": Recipe("ResNet-50, QDQ", "quantized", 0.05),
    "resnet50_qoperator": Recipe("ResNet-50, QOperator", "quantized", 0.05),
    "mobilenet_qdq": Recipe("MobileNetV3-large, QDQ", "quantized", 0.25),
    "minilm_fused": Recipe("all-MiniLM-L6-v2, fused ops", "quantized"),
    "minilm_q4": Recipe("all-MiniLM-L6-v2, MatMulNBits", "quantized", 0.03),
}


def prepare(name: str, folder: Path) -> tuple[Path, Samples]:
    """Downloads or exports the file, unless the folder has it."""
    path, samples = folder / f"{name}.onnx", folder / f"{name}.pickle"
    # The samples are written last, so they show that the file is whole.
    if not (path.exists() and samples.exists()):
        print(f"{name}: making {path}", file=sys.stderr, flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        samples.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        module = importlib.import_module(f".{RECIPES[name].module}", __package__)
        partial = samples.with_suffix(".partial")
        partial.write_bytes(pickle.dumps(getattr(module, name)(path)))
        partial.replace(samples)
    return path, pickle.loads(samples.read_bytes())
