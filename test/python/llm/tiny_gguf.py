"""Writes the models of `tiny_models` as GGUF files, in the way of llama.cpp's converter."""

import json
import re

import gguf
import torch
from tiny_models import CHAT_TEMPLATE, SPECIAL_TOKENS, make_tokenizer

from rushlight.llm._capture.blocks import FORMATS, decode_blocks
from rushlight.llm._capture.quantizing_blocks import encode_blocks

# Where it differs from the `model_type`.
_ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
}
# By a config's field.
_PROPERTIES = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "sliding_window": "attention.sliding_window",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_epsilon": "attention.layer_norm_epsilon",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "conv_L_cache": "shortconv.l_cache",
}
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def save_gguf(path, model, type="F32", tokenizer=True, properties=(), tensors=(), **splitting):
    """Matrices get `type`, and the model's own are rounded in place to what the file holds.

    `properties` and `tensors` are added by their full keys, or with None removed. `splitting` goes
    to the writer, as in `split_max_tensors=8`.
    """
    architecture = _ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    described = _describe(model.config, architecture) | (describe_tokenizer() if tokenizer else {})
    for key, value in (described | dict(properties)).items():
        if value is not None:
            is_count = isinstance(value, int) and not isinstance(value, bool)
            kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    with torch.no_grad():
        converted = dict(_convert(model, architecture, type)) | dict(tensors)
    for key, (kind, data) in ((key, entry) for key, entry in converted.items() if entry):
        data = data.contiguous().view(torch.uint8).numpy()
        writer.add_tensor(key, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def describe_tokenizer():
    saved = json.loads(make_tokenizer().backend_tokenizer.to_str())["model"]
    tokens = sorted(saved["vocab"], key=saved["vocab"].get)
    types = [gguf.TokenType["CONTROL" if t in SPECIAL_TOKENS else "NORMAL"].value for t in tokens]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": [" ".join(merge) for merge in saved["merges"]],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def _describe(config, architecture):
    found = {key: value for name, key in _PROPERTIES.items() if (value := getattr(config, name, 0))}
    layers = getattr(config, "layer_types", None) or ()
    if "conv" in layers:
        heads = config.num_key_value_heads
        found["attention.head_count_kv"] = [0 if layer == "conv" else heads for layer in layers]
    if "sliding_attention" in layers:
        found["attention.sliding_window_pattern"] = [kind == "sliding_attention" for kind in layers]
    if rope := getattr(config, "rope_parameters", None):
        rope = rope.get("full_attention", rope)
        found["rope.freq_base"] = float(rope["rope_theta"])
        if rope["rope_type"] in ("linear", "yarn"):
            found["rope.scaling.type"] = rope["rope_type"]
            found["rope.scaling.factor"] = rope["factor"]
        if reach := rope.get("original_max_position_embeddings"):
            found["rope.scaling.original_context_length"] = reach
    return {f"{architecture}.{key}": value for key, value in found.items()}


def _convert(model, architecture, type):
    """Yields each key, with a type and the data."""
    config = model.config
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    keys = gguf.get_tensor_name_map(numbers[architecture], config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if architecture == "gpt2" and re.search(r"\.c_\w+\.weight", name):
            weight = weight.T
        weight = weight.squeeze(1) if "conv.conv" in name else weight
        is_matrix = weight.dim() > 1 and not re.search(r"conv\.conv|gate\.weight|wpe", name)
        kind, data = _round(weight, type if is_matrix else "F32")
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            data = data + 1
        if architecture == "llama" and re.search("[qk]_proj", name):
            data = data.unflatten(0, (-1, 2, _get_head_width(config) // 2)).transpose(1, 2)
            data = data.flatten(0, 2)
        if experts := re.search(r"(\d+)\.mlp\.experts\.(\w+)_proj", name):
            parts = experts[2].split("_")
            for part, rows in zip(parts, data.chunk(len(parts), 1), strict=True):
                yield f"blk.{experts[1]}.ffn_{part}_exps.weight", (kind, rows)
        else:
            yield keys.get_name(name, (".weight", ".bias")), (kind, data)

    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "llama3":
        unscaled, _ = model.model.rotary_emb.compute_default_rope_parameters(config)
        yield "rope_freqs.weight", ("F32", unscaled / model.model.rotary_emb.inv_freq)
    for reach in ("long", "short") if rope.get("rope_type") == "longrope" else ():
        yield f"rope_factors_{reach}.weight", ("F32", torch.tensor(rope[f"{reach}_factor"]))


def _get_head_width(config):
    return config.head_dim or config.hidden_size // config.num_attention_heads


def _round(weight, type):
    if type in FORMATS and weight.shape[-1] % FORMATS[type].block_elements:
        type = "Q8_0"
    data = weight.to(_FLOATS[type]) if type in _FLOATS else encode_blocks(weight.detach(), type)
    weight.copy_(data if type in _FLOATS else decode_blocks(data, type))
    return type, data.detach()
