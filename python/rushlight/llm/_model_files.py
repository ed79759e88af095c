"""Which files of a folder, or of a repository on the hub, make up a model.

Names are relative to the folder. A repository's files need not have been downloaded yet.
"""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._errors import Error
from .._native import spell_option

# In the order of preference.
CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

_SETTINGS = re.compile(
    r"""
    (generation_|tokenizer_|preprocessor_|processor_|sentence_bert_)?config\.json
    | (tokenizer|special_tokens_map|added_tokens|normalizer|tekken|modules)\.json
    | config_sentence_transformers\.json | \d+_\w+/config\.json
    | vocab\.(json|txt) | merges\.txt | [^/]+\.(model|spm)
    | chat_template\.(jinja|json) | additional_chat_templates/[^/]+\.jinja
    """,
    re.VERBOSE,
)
_GGUF_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise Error(f"{path}: this is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Error(f"{path}: this is not a JSON object")
    return fields


def list_folder(folder: Path) -> list[str]:
    paths = [*folder.glob("*"), *folder.glob("*/*")]
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def list_settings(names: Collection[str]) -> list[str]:
    """The config, the tokenizer and the like."""
    return [name for name in names if _SETTINGS.fullmatch(name)]


def choose_checkpoint(model: str, names: Collection[str]) -> str:
    for name in CHECKPOINTS:
        if name in names:
            return name
    raise Error(f"{model} has no weights: none of {', '.join(CHECKPOINTS)} is there")


def list_shards(checkpoint: Path) -> list[str]:
    """The files beside `checkpoint` that hold its tensors: itself, unless it is an index."""
    if not checkpoint.name.endswith(".index.json"):
        return [checkpoint.name]
    shards = read_json(checkpoint).get("weight_map")
    if not isinstance(shards, dict) or not all(map(_is_beside, shards.values())):
        raise Error(f"{checkpoint}: 'weight_map' must give each tensor a file in the same folder")
    return sorted(set(shards.values()))


def _is_beside(name: Any) -> bool:
    return isinstance(name, str) and "/" not in name


def list_gguf_parts(name: str) -> list[str]:
    """All the parts of a split file, given any of them."""
    part = _GGUF_PART.fullmatch(name)
    if not part or not int(count := part["count"]):
        return [name]
    return [f"{part['stem']}-{number + 1:05}-of-{count}.gguf" for number in range(int(count))]


def choose_gguf(model: str, names: Collection[str], tag: str = "") -> str:
    """The only GGUF model among `names`, or the only one whose name ends in `tag`, as in Q8_0."""
    # An `mmproj` file is the image encoder that goes with a model.
    files = (name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    models = sorted({list_gguf_parts(name)[0] for name in files})
    if not models:
        raise Error(f"{model} holds no model: it has neither a config.json nor a GGUF file")
    ending = re.compile(rf"(^|[-._/]){re.escape(tag)}(-00001-of-\d+)?\.gguf$", re.IGNORECASE)
    chosen = [name for name in models if not tag or ending.search(name)]
    if len(chosen) != 1:
        raise Error(f"name one of the GGUF files of {model}: {', '.join(models)}", "usage")
    return chosen[0]


def require_floats(config_file: Path) -> None:
    """Refuses a quantised checkpoint, which needs only its config to tell."""
    config = read_json(config_file)
    for fields in (config, config.get("text_config")):
        if not isinstance(fields, dict):
            continue
        # MLX writes the second key, and names no method.
        if scheme := fields.get("quantization_config") or fields.get("quantization"):
            method = scheme.get("quant_method") if isinstance(scheme, dict) else None
            raise Error(
                f"{config_file}: this checkpoint is quantised by {method or 'a method'}, which "
                "cannot be read; use its GGUF file, or its float weights with "
                + spell_option("--quantize", "quantize="),
                "unsupported",
            )
