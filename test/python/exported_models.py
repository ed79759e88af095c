"""BERT, a Llama, ResNet and MobileNet with few layers, which the exports must carry to IREE."""

import torch
import torchvision
import transformers
from torch import nn
from torch.export import Dim

TEXT_SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}


class TextModel(nn.Module):
    """Takes tokens and a mask, and gives the first output."""

    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, **self.options)[0]

    @staticmethod
    def make_inputs(batch, length=9):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[-1, -2:] = 0
        return torch.randint(TEXT_SIZES["vocab_size"], (batch, length)), mask

    dynamic_shapes = ({0: Dim("batch", max=16), 1: Dim("length", max=64)},) * 2


class ImageModel(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        # Fresh statistics and weights would let the signal die away before the last layer.
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
            elif isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.1)
        with torch.no_grad():
            model.train()(*self.make_inputs(8))

    def forward(self, images):
        return self.model(images)

    @staticmethod
    def make_inputs(batch, length=None):
        return (torch.randn(batch, 3, 64, 64),)

    dynamic_shapes = ({0: Dim("batch", max=16)},)


def make_bert():
    return TextModel(transformers.BertModel(transformers.BertConfig(**TEXT_SIZES)))


def make_llama():
    config = transformers.LlamaConfig(**TEXT_SIZES, num_key_value_heads=2, initializer_range=0.2)
    return TextModel(transformers.LlamaForCausalLM(config), use_cache=False)


def make_resnet():
    resnet = torchvision.models.resnet
    return ImageModel(resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], num_classes=10))


def make_mobilenet():
    stages = [[1, 16, 1, 1], [6, 24, 2, 2]]
    return ImageModel(torchvision.models.MobileNetV2(10, 0.25, inverted_residual_setting=stages))


MAKERS = {
    "bert": make_bert,
    "llama": make_llama,
    "resnet": make_resnet,
    "mobilenet": make_mobilenet,
}


def make(name):
    """A model in eval mode, with `make_inputs(batch, length)` and `dynamic_shapes`."""
    torch.manual_seed(0)
    return MAKERS[name]().eval().requires_grad_(False)
