"""Defines a model from a folder that `save_pretrained` wrote."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.modeling_utils import load_state_dict

from ..._errors import Error
from .._model_files import list_shards, read_json
from .conversions import follow_rules
from .definition import Definition, Tensors, read_plain
from .skeleton import build_skeleton, complete_skeleton


def define_checkpoint(folder: Path, checkpoint: "CheckpointTensors") -> Definition:
    model = build_skeleton(_read_config(folder))
    if (settings := folder / "generation_config.json").is_file() and model.can_generate():
        try:
            model.generation_config = transformers.GenerationConfig.from_dict(read_json(settings))
        except (TypeError, ValueError) as error:
            raise Error(f"{settings}: {error}") from error
    stored = checkpoint.describe()
    sources = {key: partial(read_plain, key) for key in stored}
    recipes, unused = follow_rules(model, get_model_conversion_mapping(model), sources, stored)
    stored = {key: tensor for key, tensor in stored.items() if key not in unused}
    _require_floats(model, stored, checkpoint.path)
    recipes = complete_skeleton(model, recipes, stored, str(checkpoint.path))
    return Definition(model, checkpoint.path, stored, recipes)


def _require_floats(model: Any, stored: Tensors, path: Path) -> None:
    """Quantised weights mean nothing without their scales, and not every config tells of them."""
    counts = [tensor for tensor in model.state_dict().values() if not tensor.is_floating_point()]
    for key, tensor in stored.items():
        is_wide_float = tensor.is_floating_point() and tensor.itemsize > 1
        if not is_wide_float and all(tensor.shape != count.shape for count in counts):
            raise Error(f"{path}: '{key}' is {tensor.dtype}, which cannot be read", "unsupported")


def _read_config(folder: Path) -> Any:
    path = folder / "config.json"
    fields = read_json(path)
    model_type = fields.get("model_type")
    if not isinstance(model_type, str):
        raise Error(f"{path} has no 'model_type', so it is not a config of transformers")
    if model_type not in transformers.CONFIG_MAPPING:
        remedy = "code from a model's folder is never run" if "auto_map" in fields else ""
        raise Error(
            f"{path}: transformers {transformers.__version__} does not define the architecture "
            f"'{model_type}'; {remedy or 'a later release may'}",
            "unsupported",
        )
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise Error(f"{path}: {error}") from error


class CheckpointTensors(Mapping[str, torch.Tensor]):
    """Reads each tensor when it is asked for."""

    def __init__(self, checkpoint: Path) -> None:
        self.path = checkpoint
        self._shards: dict[str, Path] = {}
        self._described: dict[str, torch.Tensor] = {}
        # A pickle can be read only as a whole.
        self._load_pickle = lru_cache(maxsize=1)(_load_pickle)
        is_index = checkpoint.suffix == ".json"
        listed = read_json(checkpoint)["weight_map"] if is_index else {}
        for shard in map(checkpoint.with_name, list_shards(checkpoint)):
            for key, tensor in _describe_shard(shard).items():
                if listed.get(key, shard.name) == shard.name:
                    self._shards[key], self._described[key] = shard, tensor

    def describe(self) -> dict[str, torch.Tensor]:
        """The tensors on the meta device."""
        return dict(self._described)

    def __getitem__(self, key: str) -> torch.Tensor:
        shard = self._shards[key]
        if shard.suffix != ".safetensors":
            return self._load_pickle(shard)[key]
        with safetensors.safe_open(shard, framework="pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)


def _describe_shard(shard: Path) -> Tensors:
    if shard.suffix != ".safetensors":
        return {key: tensor.to("meta") for key, tensor in _load_pickle(shard).items()}
    try:
        return load_state_dict(shard, map_location="meta")
    except (safetensors.SafetensorError, ValueError) as error:
        raise Error(f"{shard} is damaged or cut off: {error}") from error


def _load_pickle(shard: Path) -> Tensors:
    if not zipfile.is_zipfile(shard):
        raise Error(f"{shard} is cut off, or older than PyTorch 1.6 and so not safe to load")
    try:
        tensors = torch.load(shard, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise Error(f"{shard} holds more than tensors, so it is not safe to load") from error
    except Exception as error:
        raise Error(f"{shard} is damaged or cut off: {error}") from error
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise Error(f"{shard} is not a dictionary of tensors")
    return {key: tensor.detach() for key, tensor in tensors.items()}
