"""Well-known architectures, from the configurations of transformers."""

import copy
from typing import Any

import torch
import transformers

from . import Work, settle_batch_norms, vary_vectors

_TINY_ENCODER: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


class Positional(torch.nn.Module):
    """Takes tensors by position and gives one field of the output, as every exporter can."""

    def __init__(self, model: torch.nn.Module, names: list[str], field: str) -> None:
        super().__init__()
        self.model, self.names, self.field = model, names, field

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.model(**dict(zip(self.names, inputs, strict=True)))[self.field],)


def wrap(model: torch.nn.Module, field: str, **inputs: torch.Tensor) -> Work:
    vary_vectors(model)
    return Work(Positional(model, list(inputs), field), tuple(inputs.values()))


def _make_tokens(config: Any, is_tiny: bool, batch: int = 1, length: int = 128) -> torch.Tensor:
    return torch.randint(1, config.vocab_size, (batch, length // 8 if is_tiny else length))


def _wrap_classifier(model: torch.nn.Module, is_tiny: bool) -> Work:
    side = 64 if is_tiny else 224
    work = wrap(model, "logits", pixel_values=torch.randn(1, 3, side, side))
    settle_batch_norms(model, work.inputs[0])
    return work


def distilgpt2(is_tiny: bool) -> Work:
    tiny = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 99}
    sizes: dict[str, Any] = tiny if is_tiny else {"n_layer": 6}
    config = transformers.GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0)
    tokens = _make_tokens(config, is_tiny)
    return wrap(transformers.GPT2Model(config), "last_hidden_state", input_ids=tokens)


def _configure_bert(is_tiny: bool, **changes: Any) -> transformers.BertConfig:
    sizes: dict[str, Any] = _TINY_ENCODER | {"vocab_size": 99} if is_tiny else {}
    return transformers.BertConfig(**sizes | changes)


def bert(is_tiny: bool, batch: int = 1, layers: int | None = None) -> Work:
    config = _configure_bert(is_tiny, **({"num_hidden_layers": layers} if layers else {}))
    model = transformers.BertModel(config, add_pooling_layer=False)
    return wrap(model, "last_hidden_state", input_ids=_make_tokens(config, is_tiny, batch))


def bert_bf16(is_tiny: bool) -> Work:
    wide = bert(is_tiny)
    narrow = copy.deepcopy(wide.model).bfloat16()
    wide.model.load_state_dict(narrow.state_dict())
    return Work(narrow, wide.inputs, wide.model)


def bert_training(is_tiny: bool) -> Work:
    # Engines draw different random numbers, so dropout would leave nothing to compare.
    config = _configure_bert(is_tiny, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    # The first call would set this, and so make Dynamo compile the second too.
    config.problem_type = "single_label_classification"
    model = transformers.BertForSequenceClassification(config)
    tokens = _make_tokens(config, is_tiny, batch=4)
    return wrap(model, "loss", input_ids=tokens, labels=torch.tensor([0, 1, 1, 1]))


def t5(is_tiny: bool) -> Work:
    tiny = {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 2,
        "vocab_size": 99,
    }
    sizes: dict[str, Any] = tiny if is_tiny else {}
    config = transformers.T5Config(**sizes, use_cache=False)
    return wrap(
        transformers.T5ForConditionalGeneration(config),
        "logits",
        input_ids=_make_tokens(config, is_tiny),
        decoder_input_ids=_make_tokens(config, is_tiny, length=32),
    )


def resnet50(is_tiny: bool) -> Work:
    tiny = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    sizes: dict[str, Any] = (tiny if is_tiny else {}) | {"num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    return _wrap_classifier(model, is_tiny)


def vit(is_tiny: bool) -> Work:
    tiny = _TINY_ENCODER | {"image_size": 64}
    sizes: dict[str, Any] = (tiny if is_tiny else {}) | {"num_labels": 1000}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes))
    return _wrap_classifier(model, is_tiny)


def mobilenet(is_tiny: bool) -> Work:
    sizes: dict[str, Any] = {"depth_multiplier": 0.1 if is_tiny else 1.0, "num_labels": 1000}
    # Symmetric padding, as in torchvision's model.
    config = transformers.MobileNetV2Config(**sizes, tf_padding=False)
    return _wrap_classifier(transformers.MobileNetV2ForImageClassification(config), is_tiny)
