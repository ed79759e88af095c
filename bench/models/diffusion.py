"""The parts of a latent diffusion model, from diffusers."""

import diffusers
import torch
from diffusers.models.autoencoders.vae import Decoder

from . import Tupled, Work, vary_vectors


def vae_decoder(is_tiny: bool) -> Work:
    widths = (32, 32) if is_tiny else (128, 256, 512, 512)
    model = Decoder(
        in_channels=4,
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        block_out_channels=widths,
        layers_per_block=2,
    )
    vary_vectors(model)
    return Work(Tupled(model), (torch.randn(1, 4, 12, 12),))


def unet(is_tiny: bool) -> Work:
    """Stable Diffusion's blocks, but fewer and narrower."""
    width, side = (32, 8) if is_tiny else (128, 32)
    model = diffusers.UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(width, 2 * width, 4 * width),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=768,
    )
    vary_vectors(model)
    latents, timestep, text = (
        torch.randn(1, 4, side, side),
        torch.tensor([50.0]),
        torch.randn(77, 768),
    )
    return Work(Tupled(model, "sample"), (latents, timestep, text[None]))
