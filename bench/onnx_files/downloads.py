"""Files as their authors publish them on the Hugging Face hub, and inputs for them."""

import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from .catalog import Inputs, Samples

_MINILM = "Xenova/all-MiniLM-L6-v2"
# "A rushlight is a candle made from the pith of a rush", as espeak-ng spells it.
_PHONEMES = "ɐ ɹˈʌʃlaɪt ɪz ɐ kˈændəl mˈeɪd fɹʌmðə pˈɪθ əvə ɹˈʌʃ."  # noqa: RUF001


def _link(path: Path, repository: str, file: str) -> None:
    path.symlink_to(Path(hf_hub_download(repository, file)).resolve())


def _read_passages() -> Samples:
    """Python's own documentation. The texts of a batch differ in length, so most are padded."""
    tokenizer = Tokenizer.from_file(hf_hub_download(_MINILM, "tokenizer.json"))
    passages = iter(re.sub(r"[^\w.,]+", " ", text) for text in topics.values() if len(text) > 1000)

    def read(batch: int, length: int) -> Inputs:
        tokenizer.enable_padding(length=length)
        texts = []
        for row in range(batch):
            tokenizer.enable_truncation(length - 4 * row)
            texts.append(tokenizer.encode(next(passages)))
        return {
            "input_ids": np.array([text.ids for text in texts]),
            "attention_mask": np.array([text.attention_mask for text in texts]),
            "token_type_ids": np.array([text.type_ids for text in texts]),
        }

    return {"1x16": read(1, 16), "1x128": read(1, 128), "8x128": read(8, 128)}


def minilm(path: Path) -> Samples:
    _link(path, _MINILM, "onnx/model.onnx")
    return _read_passages()


def minilm_quantized(path: Path) -> Samples:
    _link(path, _MINILM, "onnx/model_quantized.onnx")
    return _read_passages()


def piper(path: Path) -> Samples:
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    _link(path, "rhasspy/piper-voices", file)
    settings = Path(hf_hub_download("rhasspy/piper-voices", f"{file}.json")).read_text()
    numbers = json.loads(settings)["phoneme_id_map"]
    # The voice wants a mark at each end, and a blank between any two phonemes.
    ids = [number for phoneme in "_".join(f"^{_PHONEMES}$") for number in numbers[phoneme]]
    noise, slowness, noise_of_durations = 0, 1, 0
    inputs: Inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([noise, slowness, noise_of_durations], np.float32),
    }
    return {"": inputs}
