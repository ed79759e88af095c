"""Makes one vector of an encoder's hidden states, as its sentence-transformers files say."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from ._model_files import read_json

Floats = NDArray[np.float32]

# Each with its flag in older configs, in the order in which those join their results.
_POOLINGS: dict[str, tuple[str, Callable[[Floats], Any]]] = {
    "cls": ("cls_token", lambda hidden: hidden[0]),
    "max": ("max_tokens", lambda hidden: hidden.max(0)),
    "mean": ("mean_tokens", lambda hidden: hidden.mean(0)),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda hidden: hidden.sum(0) / len(hidden) ** 0.5,
    ),
    "weightedmean": (
        "weightedmean_tokens",
        lambda hidden: np.average(hidden, 0, np.arange(1, len(hidden) + 1)),
    ),
    "lasttoken": ("lasttoken", lambda hidden: hidden[-1]),
}


def _list_poolings(config: Mapping[str, Any]) -> list[str]:
    if modes := config.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else list(modes)
    # Unless the config says otherwise, it takes the mean.
    return [
        mode
        for mode, (flag, _) in _POOLINGS.items()
        if config.get(f"pooling_mode_{flag}", mode == "mean")
    ]


def read_settings(folder: Path) -> dict[str, Any]:
    """What `Embedder` needs of a model's folder, in JSON's types."""

    def read_optional(name: str) -> dict[str, Any]:
        return read_json(folder / name) if (folder / name).exists() else {}

    if not (listing := folder / "modules.json").exists():
        return {}
    encoder = read_optional("sentence_bert_config.json")
    prompts = read_optional("config_sentence_transformers.json")
    settings = {
        "most_tokens": encoder.get("max_seq_length"),
        "lowers_case": encoder.get("do_lower_case", False),
        "prefix": (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), ""),
    }
    try:
        modules = [(each["type"], each["path"]) for each in json.loads(listing.read_bytes())]
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"{listing}: this is no list of modules: {error!r}") from None
    for class_name, path in modules:
        kind = class_name.rpartition(".")[2]
        if kind == "Pooling":
            pooling = read_json(folder / path / "config.json")
            settings["poolings"] = _list_poolings(pooling)
            if settings["prefix"] and not pooling.get("include_prompt", True):
                settings["unsupported"] = "pooling that leaves out the prompt"
        elif kind == "Normalize":
            settings["normalizes"] = True
        elif kind != "Transformer":
            settings["unsupported"] = f"the module {class_name}"
    return settings


class Embedder:
    """Without settings it takes the mean, as sentence-transformers does."""

    def __init__(self, settings: Mapping[str, Any], context: int) -> None:
        self._settings, self._poolings = settings, settings.get("poolings", ["mean"])
        unknown = [f"the pooling '{mode}'" for mode in self._poolings if mode not in _POOLINGS]
        if need := settings.get("unsupported") or next(iter(unknown), None):
            raise Error(
                f"this model's embeddings need {need}, which is not supported", "unsupported"
            )
        self.most_tokens: int = min(context, settings.get("most_tokens") or context)

    def prepare(self, text: str) -> str:
        text = str(self._settings.get("prefix", "")) + text
        return text.lower() if self._settings.get("lowers_case") else text

    def pool(self, hidden: Floats) -> Floats:
        parts = [_POOLINGS[mode][1](hidden) for mode in self._poolings]
        vector: Floats = np.concatenate(parts, dtype=np.float32)
        if self._settings.get("normalizes"):
            vector /= max(float(np.linalg.norm(vector)), 1e-12)
        return vector
