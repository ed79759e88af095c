"""Models as PyTorch's two exporters write them, with nothing done to suit either engine."""

from pathlib import Path
from typing import Any

import matplotlib.cbook
import torch
import torchvision
import transformers
from PIL import Image

from ..models import settle_batch_norms, vary_vectors
from .catalog import Samples

# For each input, the names of the axes whose sizes are dynamic.
_Axes = dict[str, dict[int, str]]


class _Named(torch.nn.Module):
    """Passes its inputs on by name, and gives some fields of the output."""

    def __init__(self, model: torch.nn.Module, names: list[str], fields: list[str]) -> None:
        super().__init__()
        self.model, self.names, self.fields = model, names, fields

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        output = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(output[field] for field in self.fields)


def _export(
    path: Path,
    model: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    *,
    dynamo: bool,
    axes: _Axes | None = None,
) -> Samples:
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        dynamo=dynamo,
        dynamic_axes=axes,
        external_data=False,
    )
    return {"": {name: tensor.numpy() for name, tensor in inputs.items()}}


def _load_photograph(height: int, width: int) -> torch.Tensor:
    file = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    image = Image.open(str(file)).resize((width, height))
    pixels: torch.Tensor = torchvision.transforms.functional.to_tensor(image)[None]
    return pixels


def _load_normalized(height: int, width: int) -> dict[str, torch.Tensor]:
    return {"pixel_values": (_load_photograph(height, width) - 0.45) / 0.225}


def _make_plausible(model: torch.nn.Module, side: int) -> None:
    with torch.no_grad():
        vary_vectors(model)
        settle_batch_norms(model, torch.empty(1, 3, side, side))


def resnet50(path: Path) -> Samples:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = _load_normalized(224, 224)
    return _export(path, _Named(model, list(inputs), ["logits"]), inputs, dynamo=True)


def resnet50_dynamic(path: Path) -> Samples:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs, axes = _load_normalized(224, 224), {0: "batch", 2: "height", 3: "width"}
    named = _Named(model, list(inputs), ["logits"])
    return _export(path, named, inputs, dynamo=False, axes={"pixel_values": axes})


def detr(path: Path) -> Samples:
    # The published configuration asks for timm's ResNet-50. This is transformers' own.
    backbone = transformers.AutoConfig.for_model("resnet", out_features=["stage4"])
    config = transformers.AutoConfig.for_model("detr", backbone_config=backbone, num_labels=91)
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    # The frozen batch norms are buffers.
    for vector in (each for each in model.state_dict().values() if each.ndim == 1):
        vector.add_(torch.rand_like(vector), alpha=0.1)
    inputs, axes = _load_normalized(480, 416), {0: "batch", 2: "height", 3: "width"}
    named = _Named(model, list(inputs), ["logits", "pred_boxes"])
    return _export(path, named, inputs, dynamo=False, axes={"pixel_values": axes})


def faster_rcnn(path: Path) -> Samples:
    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=21
    )
    _make_plausible(model.backbone, 320)
    # Untrained scores are so close together that rounding would decide their order.
    for layer in (model.rpn.head.cls_logits, model.roi_heads.box_predictor.cls_score):
        layer.weight.data *= 10
    return _export(path, model, {"images": _load_photograph(320, 320)}, dynamo=False)


def whisper_encoder(path: Path) -> Samples:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": 0.5 * torch.randn(1, 80, 3000)}
    return _export(path, _Named(model, list(inputs), ["last_hidden_state"]), inputs, dynamo=True)


def mobilenet(path: Path) -> Samples:
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v3_large()
    _make_plausible(model, 224)
    axes = {"pixel_values": {0: "batch"}}
    return _export(path, model, _load_normalized(224, 224), dynamo=False, axes=axes)


def dinov2(path: Path) -> Samples:
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    inputs, axes = _load_normalized(224, 224), {"pixel_values": {0: "batch"}}
    named = _Named(model, list(inputs), ["last_hidden_state"])
    return _export(path, named, inputs, dynamo=False, axes=axes)


class _DecodingStep(torch.nn.Module):
    """Takes the past keys and values of each layer, and gives them back one token longer."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache: Any = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(input_ids=tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def distilgpt2_step(path: Path) -> Samples:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    config, length = model.config, 127
    shape = 1, config.n_head, length, config.n_embd // config.n_head
    past = {f"past{number}": torch.randn(shape) for number in range(2 * config.n_layer)}
    inputs = {
        "input_ids": torch.tensor([[42]]),
        "attention_mask": torch.ones(1, length + 1, dtype=torch.int64),
    }
    axes = {name: {0: "batch", 2: "past"} for name in past} | {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "total"},
    }
    return _export(path, _DecodingStep(model), inputs | past, dynamo=False, axes=axes)
