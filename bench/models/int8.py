"""Trained models, quantised by torchao. Random weights lack the outliers that make it hard."""

import copy
import re
from pydoc_data.topics import topics
from typing import Any

import matplotlib.cbook
import sklearn.datasets
import timm
import torchao.quantization
import torchvision.transforms.v2
import transformers
from PIL import Image

from . import Inputs, Tupled, Work, pt2e
from .published import Positional

_CALIBRATION_CALLS = 8


def resnet50_int8(is_tiny: bool) -> Work:
    """It learns its ranges on crops of two photographs, and is then shown a third."""
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    side = 64 if is_tiny else 224
    prepare = timm.data.create_transform(side, interpolation="bicubic")
    crop = torchvision.transforms.v2.RandomResizedCrop(side)
    photographs = [Image.fromarray(each) for each in sklearn.datasets.load_sample_images().images]
    calibration: list[Inputs] = [
        (prepare(crop(photographs[call % 2]))[None],) for call in range(_CALIBRATION_CALLS)
    ]
    portrait = Image.open(
        str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    )
    model = Tupled(network)
    quantized = pt2e.quantize(model, calibration)
    return Work(quantized, (prepare(portrait)[None],), model, calibration=calibration)


def _wrap_encoder(name: str, is_tiny: bool) -> Work:
    """It reads passages of Python's own documentation, and others to learn its ranges."""
    changes: dict[str, Any] = {"num_hidden_layers": 1} if is_tiny else {}
    network = transformers.BertModel.from_pretrained(name, add_pooling_layer=False, **changes)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    # Headings and examples would bring long runs of punctuation.
    passages = iter(re.sub(r"[^\w.,]+", " ", text) for text in topics.values() if len(text) > 1000)

    def read(batch: int, length: int) -> Inputs:
        texts = [next(passages) for _ in range(batch)]
        tokens = tokenizer(
            texts, max_length=length, padding="max_length", truncation=True, return_tensors="pt"
        )
        return tokens.input_ids, tokens.attention_mask

    model = Positional(network, ["input_ids", "attention_mask"], "last_hidden_state").eval()
    quantized = copy.deepcopy(model)
    recipe = torchao.quantization.Int8DynamicActivationInt8WeightConfig()
    torchao.quantization.quantize_(quantized, recipe)
    for layer in quantized.modules():
        # This only describes the layer, and cannot be pickled.
        vars(layer).pop("extra_repr", None)
    return Work(
        quantized,
        read(2, 32),
        model,
        symbols=((0, 1), (0, 1)),
        samples={"1x16": read(1, 16), "1x128": read(1, 128), "16x128": read(16, 128)},
        calibration=[read(2, 32 * (1 + call % 4)) for call in range(_CALIBRATION_CALLS)],
    )


def bert_int8(is_tiny: bool) -> Work:
    return _wrap_encoder("google-bert/bert-base-uncased", is_tiny)


def minilm_int8(is_tiny: bool) -> Work:
    return _wrap_encoder("sentence-transformers/all-MiniLM-L6-v2", is_tiny)
