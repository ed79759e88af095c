"""Networks for images, from torchvision."""

import torch
import torchvision

from . import Tupled, Work, settle_batch_norms, vary_vectors


def _wrap(model: torch.nn.Module, is_tiny: bool, side: int = 224, key: str | None = None) -> Work:
    images = torch.randn(1, 3, *[64 if is_tiny else side] * 2)
    vary_vectors(model)
    settle_batch_norms(model, images)
    return Work(Tupled(model, key), (images,))


def mobilenet_v3(is_tiny: bool) -> Work:
    return _wrap(torchvision.models.mobilenet_v3_large(), is_tiny)


def efficientnet(is_tiny: bool) -> Work:
    return _wrap(torchvision.models.efficientnet_b0(), is_tiny)


def convnext(is_tiny: bool) -> Work:
    # The first scale of 1e-6 would hide each block's results from the check.
    return _wrap(torchvision.models.convnext_tiny(layer_scale=0.5), is_tiny)


def swin(is_tiny: bool) -> Work:
    return _wrap(torchvision.models.swin_t(), is_tiny)


def densenet(is_tiny: bool) -> Work:
    return _wrap(torchvision.models.densenet121(), is_tiny)


def regnet(is_tiny: bool) -> Work:
    return _wrap(torchvision.models.regnet_y_800mf(), is_tiny)


def deeplab(is_tiny: bool) -> Work:
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return _wrap(model, is_tiny, 384, "out")


class Loss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.nn.functional.cross_entropy(self.model(images), labels),)


def _wrap_training(model: torch.nn.Module, is_tiny: bool) -> Work:
    """Channels-last, which is the faster way to train in eager PyTorch."""
    batch, side = (4, 64) if is_tiny else (16, 112)
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    vary_vectors(model)
    model.to(memory_format=torch.channels_last)
    return Work(Loss(model), (images, torch.randint(1000, (batch,))))


def mobilenet_training(is_tiny: bool) -> Work:
    # Engines draw different random numbers, so dropout would leave nothing to compare.
    return _wrap_training(torchvision.models.mobilenet_v2(dropout=0.0), is_tiny)


def resnet18_training(is_tiny: bool) -> Work:
    return _wrap_training(torchvision.models.resnet18(), is_tiny)
