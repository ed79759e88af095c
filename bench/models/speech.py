"""Networks that recognise or make speech."""

from typing import Any

import torch
import transformers
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from . import Tupled, Work, vary_vectors
from .published import wrap

_SAMPLE_RATE, _MEL_BINS = 16000, 80


def whisper(is_tiny: bool) -> Work:
    tiny = {"encoder_layers": 1, "d_model": 48, "encoder_ffn_dim": 64, "max_source_positions": 20}
    sizes: dict[str, Any] = tiny if is_tiny else {}
    config = transformers.WhisperConfig(**sizes)
    features = torch.randn(1, _MEL_BINS, 2 * config.max_source_positions)
    return wrap(WhisperEncoder(config), "last_hidden_state", input_features=features)


def wav2vec2(is_tiny: bool) -> Work:
    tiny = {"num_hidden_layers": 1, "hidden_size": 48, "intermediate_size": 64}
    sizes: dict[str, Any] = tiny | {"conv_dim": [8] * 7} if is_tiny else {}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes))
    # For inference, people fold the norm into its weight.
    embedding: Any = model.wav2vec2.encoder.pos_conv_embed
    normed, width = embedding.conv, model.config.hidden_size
    embedding.conv = torch.nn.Conv1d(
        width, width, normed.kernel_size, padding=normed.padding, groups=normed.groups
    )
    embedding.conv.weight.copy_(normed.weight)
    return wrap(model, "logits", input_values=torch.randn(1, 2 * _SAMPLE_RATE))


def hifigan(is_tiny: bool) -> Work:
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=32 if is_tiny else 512)
    model = transformers.SpeechT5HifiGan(config)
    # The model's own first weights are so small that its result is little more than a bias.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            layer.reset_parameters()
    return Work(Tupled(model), (torch.randn(1, 4 if is_tiny else 64, _MEL_BINS),))


class Recognizer(torch.nn.Module):
    """Gives the log-probabilities of the letters in each frame, as Deep Speech does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = torch.nn.LSTM(_MEL_BINS, width, 2, batch_first=True, bidirectional=True)
        self.letters = torch.nn.Linear(2 * width, 29)

    def forward(self, frames: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.letters(self.layers(frames)[0]).log_softmax(-1),)


def lstm(is_tiny: bool) -> Work:
    model = Recognizer(8 if is_tiny else 256)
    vary_vectors(model)
    # Otherwise all letters are about as likely, which would hide the LSTM from the check.
    model.letters.weight.mul_(30)
    return Work(model, (torch.randn(1, 5 if is_tiny else 100, _MEL_BINS),))
