"""The config of a GGUF file's model.

`transformers` says which architectures can be read, and maps their main properties. Its maps leave
out much that changes the numbers, such as a head's width or a rotary scaling. The tables here add
that by the names of config fields, which architectures share. A property that nothing has read by
the end is an error, as the model would silently lack what it stands for.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import transformers
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS, get_gguf_config

from ..._native import spell_option
from .gguf_file import GgufFile

Fields = dict[str, Any]

# A property gives its value to each of these fields that the config has.
_FIELDS_BY_PROPERTY = {
    "context_length": ("max_position_embeddings",),
    "decoder_block_count": ("num_decoder_layers",),
    "feed_forward_length": ("n_inner", "ffn_hidden_size"),
    "embedding_length_per_layer_input": ("hidden_size_per_layer_input",),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon", "layer_norm_eps", "norm_eps"),
    "attention.shared_kv_layers": ("num_kv_shared_layers",),
    "rope.scaling.original_context_length": ("original_max_position_embeddings",),
    "expert_count": ("num_local_experts", "num_experts", "enable_moe_block"),
    "expert_used_count": ("num_experts_per_tok", "top_k_experts"),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
}

# What only the presence of a tensor tells.
_FIELDS_BY_TENSORS: dict[str, Callable[[GgufFile], Any]] = {
    "attention_bias": lambda file: file.has_tensor("attn_q.bias"),
    "qkv_bias": lambda file: file.has_tensor("attn_q.bias"),
    "use_qkv_bias": lambda file: file.has_tensor("attn_q.bias"),
    "mlp_bias": lambda file: file.has_tensor("ffn_up.bias"),
    "use_parallel_residual": lambda file: not file.has_tensor("ffn_norm.weight"),
    "feed_forward_proj": lambda file: (
        "gated-gelu" if file.has_tensor("ffn_gate.weight") else "relu"
    ),
    "vocab_size_per_layer_input": lambda file: file.vocabulary,
    "attention_k_eq_v": lambda file: any(
        key.replace("attn_k.", "attn_v.") not in file for key in file
    ),
}

# These repeat what other properties or the tensors' sizes say, or do not bear on logits.
_REDUNDANT = re.compile(
    r"vocab_size|(expert_)?feed_forward_length|attention\.(head_count_kv|(key|value)_length(_swa)?)"
    r"|attention\.layer_norm(_rms)?_epsilon|rope\.dimension_count(_swa)?|rope\.scaling\.finetuned"
    r"|context_length|pooling_type|tensor_data_layout|use_parallel_residual"
)

# llama.cpp files several of the architectures of transformers under one name. A tensor tells which.
_VARIANTS = {
    "llama": ("mixtral", "blk.0.ffn_gate_inp.weight"),
    "t5": ("umt5", "enc.blk.1.attn_rel_b.weight"),
}
# No property gives the scale of the queries. The format takes it from a head's width, but from the
# hidden size for these architectures and depths.
_SCALED_BY_HIDDEN_SIZE = {("gemma2", 46), ("gemma3", 62)}

_ROPE_SCALING = {
    "factor": "factor",
    "original_context_length": "original_max_position_embeddings",
    "attn_factor": "attention_factor",
    "yarn_attn_factor": "attention_factor",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_truncate": "truncate",
}


class _Properties(dict[str, Any]):
    """Notes which are read. `find` and `require` take keys without the architecture."""

    def __init__(self, file: GgufFile) -> None:
        super().__init__(file.properties)
        self._prefix = f"{file.architecture}."
        self._unread = {key for key in self if key.startswith(self._prefix)}

    def __getitem__(self, key: str) -> Any:
        self._unread.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def find(self, key: str, default: Any = None) -> Any:
        return self.get(self._prefix + key, default)

    def require(self, key: str) -> Any:
        return self[self._prefix + key]

    def list_unheeded(self) -> list[str]:
        """A value of 0 turns a feature off, and causal attention is what every decoder has."""
        names = (key.removeprefix(self._prefix) for key in sorted(self._unread))
        names = (name for name in names if not _REDUNDANT.fullmatch(name))
        return [name for name in names if bool(self.find(name)) != (name == "attention.causal")]


def read_config(file: GgufFile) -> Any:
    properties = _Properties(file)
    mapped_as = _find_mapping(file)
    vocabulary = file.vocabulary
    try:
        if file.architecture in GGUF_CONFIG_ARCHS:
            properties["tokenizer.ggml.tokens"] = vocabulary
            fields = get_gguf_config(properties, tuple(file))
            fields["rope_parameters"] |= _read_rope_scaling(file, properties)
            if is_recurrent := properties.find("attention.recurrent_layers"):
                kinds = ("full_attention", "linear_attention")
                layers = is_recurrent[: fields["num_hidden_layers"]]
                fields.setdefault("layer_types", [kinds[layer] for layer in layers])
        else:
            fields = _map_properties(file, properties, mapped_as)
        for name, key in (("bos", "bos"), ("eos", "eos"), ("pad", "padding")):
            token = properties.get(f"tokenizer.ggml.{key}_token_id")
            fields[f"{name}_token_id"] = token if token in range(vocabulary) else None
        fields["vocab_size"] = vocabulary
        config = transformers.AutoConfig.for_model(**fields)
    except KeyError as error:
        raise file.make_error(f"the file lacks the property {error}") from error
    except Exception as error:
        raise file.make_error(f"its properties describe no valid model: {error}") from error
    if unheeded := properties.list_unheeded():
        key = f"{file.architecture}.{unheeded[0]}"
        raise file.make_error(
            f"'{key}' is {properties[key]!r}, which the {config.model_type} model of transformers "
            "cannot be given",
            "unsupported",
        )
    return config


def _find_mapping(file: GgufFile) -> str:
    """The name under which transformers maps the properties, which it punctuates in its own way."""
    names = (*GGUF_CONFIG_MAPPING, *GGUF_CONFIG_ARCHS)
    known = {
        re.sub("[-_]", "", name): name
        for name in names
        if name in transformers.CONFIG_MAPPING or name in GGUF_CONFIG_ARCHS
    }
    if name := known.get(re.sub("[-_]|encoder$", "", file.architecture)):
        return name
    raise file.make_error(
        f"transformers {transformers.__version__} cannot read the architecture "
        f"'{file.architecture}' from GGUF, only {', '.join(sorted(known))}; the model's own "
        f"checkpoint may work, with {spell_option('--quantize', 'quantize=')}",
        "unsupported",
    )


def _map_properties(file: GgufFile, properties: _Properties, mapped_as: str) -> Fields:
    variant, telltale = _VARIANTS.get(mapped_as, ("", ""))
    config_class = transformers.CONFIG_MAPPING[variant if telltale in file else mapped_as]
    config_class = config_class.sub_configs.get("text_config", config_class)
    declared = {field.name for field in dataclasses.fields(config_class)}
    declared |= set(config_class.attribute_map)

    fields = {"model_type": config_class.model_type}
    fields |= GGUF_CONFIG_DEFAULTS_MAPPING.get(mapped_as, {})
    mapping: Any = GGUF_CONFIG_MAPPING[mapped_as]
    for key, name in mapping.items():
        if name and not key.startswith("rope.") and (value := properties.find(key)) is not None:
            fields[name] = value
    for key, names in _FIELDS_BY_PROPERTY.items():
        for name in declared.intersection(names):
            if (value := properties.find(key)) is not None:
                fields[name] = bool(value) if name.startswith("enable_") else value
    fields |= {name: tell(file) for name, tell in _FIELDS_BY_TENSORS.items() if name in declared}
    fields["tie_word_embeddings"] = "output.weight" not in file

    # A default would be some other model's.
    for key in ("block_count", "embedding_length"):
        properties.require(key)
    if properties.find("attention.layer_norm_epsilon") is None:
        properties.require("attention.layer_norm_rms_epsilon")
    if "num_attention_heads" in declared:
        _add_attention(file, properties, declared, fields)
    if isinstance(widths := fields.get("intermediate_size"), list):
        fields |= {"intermediate_size": min(widths), "use_double_wide_mlp": len(set(widths)) > 1}
    if "rope_parameters" in declared:
        usual = config_class(bos_token_id=None, eos_token_id=None).rope_parameters
        fields["rope_parameters"] = _read_rope(file, properties, usual)
    if file.architecture.endswith("encoder"):
        encoder: Any = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING[config_class]
        fields["architectures"] = [encoder.__name__]
    return {config_class.attribute_map.get(name, name): value for name, value in fields.items()}


def _add_attention(
    file: GgufFile, properties: _Properties, declared: set[str], fields: Fields
) -> None:
    heads, hidden = map(properties.require, ("attention.head_count", "embedding_length"))
    width = properties.find("attention.key_length_swa", _get_head_width(properties))
    if "head_dim" in declared or width != hidden // heads:
        fields["head_dim"] = width
    if "query_pre_attn_scalar" in declared:
        is_exception = (file.architecture, properties.find("block_count")) in _SCALED_BY_HIDDEN_SIZE
        fields["query_pre_attn_scalar"] = hidden // heads if is_exception else width

    is_sliding = None
    # Where a further switch turns the window on, the file does not say for which layers.
    if "sliding_window" in declared and "use_sliding_window" not in declared:
        if window := properties.find("attention.sliding_window"):
            fields["sliding_window"] = window
        if "layer_types" in declared and (is_sliding := _read_window_pattern(properties)):
            kinds = ("full_attention", "sliding_attention")
            fields["layer_types"] = [kinds[layer] for layer in is_sliding]

    shared_heads = properties.find("attention.head_count_kv", heads)
    if isinstance(shared_heads, list) and is_sliding:
        fields["num_global_key_value_heads"] = shared_heads[is_sliding.index(False)]
        shared_heads = shared_heads[is_sliding.index(True)]
    if "num_key_value_heads" in declared:
        fields["num_key_value_heads"] = shared_heads


def _get_head_width(properties: _Properties) -> int:
    heads, hidden = map(properties.require, ("attention.head_count", "embedding_length"))
    return int(properties.find("attention.key_length", hidden // heads))


def _read_window_pattern(properties: _Properties) -> list[bool] | None:
    """Which layers have a sliding window. None leaves it to the architecture."""
    layers = range(properties.require("block_count"))
    if not properties.find("attention.sliding_window"):
        return [False for _ in layers]
    pattern = properties.find("attention.sliding_window_pattern")
    if isinstance(pattern, int):
        return [not pattern or (layer + 1) % pattern != 0 for layer in layers]
    return pattern and [bool(layer) for layer in pattern]


def _read_rope(file: GgufFile, properties: _Properties, usual: Fields) -> Fields:
    """`usual` is what the config has by default."""
    width = _get_head_width(properties)
    rope = {"rope_type": "default", "rope_theta": properties.find("rope.freq_base", 10000.0)}
    rope |= _read_rope_scaling(file, properties)
    if (rotated := properties.find("rope.dimension_count", width)) != width or (
        "partial_rotary_factor" in usual
    ):
        # The model multiplies and then rounds down.
        rope["partial_rotary_factor"] = min((rotated + 0.5) / width, 1.0)
    if "sliding_attention" not in usual:
        return usual | rope if usual["rope_type"] == rope["rope_type"] else rope
    base = properties.find("rope.freq_base_swa", usual["sliding_attention"]["rope_theta"])
    return {
        "full_attention": rope,
        "sliding_attention": {"rope_type": "default", "rope_theta": base},
    }


def _read_rope_scaling(file: GgufFile, properties: _Properties) -> Fields:
    found = ((name, properties.find(f"rope.scaling.{key}")) for key, name in _ROPE_SCALING.items())
    scaling = {name: value for name, value in found if value is not None}
    kind = properties.find("rope.scaling.type", "linear")
    if "rope_factors_long.weight" in file:
        factors = {
            f"{reach}_factor": file[f"rope_factors_{reach}.weight"].tolist()
            for reach in ("long", "short")
        }
        stretch = properties.require("context_length") / scaling["original_max_position_embeddings"]
        return {"rope_type": "longrope", "factor": stretch} | scaling | factors
    factor = scaling.get("factor") or properties.find("rope.scale_linear")
    if kind == "none" or (kind == "linear" and not factor):
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        return {"rope_type": kind} | scaling
    raise ValueError(f"the rotary scaling '{kind}' is unknown")
