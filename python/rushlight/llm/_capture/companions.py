"""Reads what comes with a model beside its weights, as `transformers` does, into plain data."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from ..._errors import Error
from .._metadata import Metadata

# Without any of these, `transformers` would make up a tokenizer with an empty vocabulary.
_VOCABULARIES = ("tokenizer.json", "*.model", "*.spm", "vocab.json", "vocab.txt", "tekken.json")


def read_tokenizer(path: Path) -> tuple[Metadata, bytes | None]:
    """From a folder, a `tokenizer.json` or a GGUF file: what goes with it, and its own JSON."""
    try:
        tokenizer = _load_tokenizer(path)
    except Error as error:
        if error.kind != "unsupported":
            raise
        return Metadata(tokenizer_obstacle=str(error)), None
    if tokenizer is None:
        return Metadata(), None
    templates = tokenizer.chat_template or {}
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    metadata = Metadata(
        generation_config={name: id for name, id in ids.items() if id is not None},
        chat_templates={"default": templates} if isinstance(templates, str) else templates,
        special_tokens=tokenizer.special_tokens_map,
    )
    return metadata, tokenizer.backend_tokenizer.to_str().encode()


def _load_tokenizer(path: Path) -> Any:
    if path.is_file() and path.suffix != ".json":
        from . import gguf_tokenizer

        return gguf_tokenizer.read_tokenizer(path)
    if path.is_dir() and not any(any(path.glob(pattern)) for pattern in _VOCABULARIES):
        return None
    try:
        if path.is_file():
            return transformers.TokenizersBackend(tokenizer_file=str(path))
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
    except ImportError as error:
        raise Error(" ".join(str(error).split()), "unsupported") from None
    except Exception as error:  # `tokenizers` raises no narrower class.
        raise Error(f"cannot read the tokenizer in {path}: {error}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"{type(tokenizer).__name__} is not built on 'tokenizers'", "unsupported")
    return tokenizer


def read_generation_config(model: Any) -> dict[str, Any]:
    if not model.can_generate():
        return {}
    fields = json.loads(model.generation_config.to_json_string(use_diff=False))
    return {name: value for name, value in fields.items() if value is not None}


def read_feature_extractor(folder: Path) -> tuple[dict[str, Any], tuple[int, ...]]:
    """Its settings, and the sizes of the features that it gives."""
    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(
            folder, trust_remote_code=False
        )
    except OSError as error:
        raise Error(f"cannot read the feature extractor in {folder}: {error}") from None

    def measure(samples: int) -> tuple[int, ...]:
        silence = np.zeros(samples, np.float32)
        extracted = extractor(silence, sampling_rate=extractor.sampling_rate, return_tensors="np")
        return tuple(extracted[extractor.model_input_names[0]].shape[1:])

    sizes = measure(extractor.sampling_rate // 4)
    if measure(extractor.sampling_rate // 2) != sizes:
        raise Error(
            f"the features of {type(extractor).__name__} grow with the length of the audio; "
            "only models that take a fixed length can be compiled",
            "unsupported",
        )
    return dict(json.loads(extractor.to_json_string())), sizes
