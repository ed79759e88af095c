"""Tiny random models of the architectures of four libraries, chosen by a rule.

A library's architectures are taken in the order of the SHA-256 of their names. Each is shrunk and
given inputs by the names of its parameters alone, and is left out if eager PyTorch cannot run that.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import re

import torch
from torch import nn

MAX_PARAMETERS = 12_000_000
# The first pattern that matches the name of a setting gives its value.
SIZES = {
    r"(.*_)?vocab_size": 128,
    r"(num|n)_(.*_)?(key_value|kv)_heads": 2,
    r"(.*_)?(attention|num|n)_heads?": 2,
    r"(qk_rope|qk_nope)_head_dim": 16,
    r"(.*_)?head_(dim|size)|d_kv|d_head|kv_channels|rotary_dim": 16,
    r"(num|n)_(hidden_|single_|encoder_|decoder_|refiner_)?layers?|(en|de)coder_layers|depth": 2,
    r"layers_per_block|(.*_)?num_groups|n_groups?|topk_group|first_k_dense_replace": 1,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts": 4,
    r"num_experts_per_tok|moe_topk|top_k_experts|moe_k": 2,
    r"(.*_)?(hidden_(size|dim)|embed(ding)?_(dim|size)|d_model|n_embd|emb_dim)|dim": 32,
    r"(cross|joint)_attention_dim|(.*_)?projection_dim|caption_channels|text_dim": 32,
    r"(.*_)?(intermediate_size|ffn_dim|d_ff|d_inner|n_inner|lora_rank)(_mlp)?": 48,
    r"(.*_)?(state_size|d_state|chunk_size)|sliding_window": 8,
    r"image_size": 64,
    r"sample_size": 16,
}
# The same for settings that have an item for each stage.
STAGES = {
    r"depths|num_layers|layers_per_block": 1,
    r"num_(attention_)?heads": 2,
    r"hidden_sizes|block_out_channels|conv_dim": 32,
}
SIZE_WORDS = ["test", "atto", "femto", "pico", "nano", "xxs", "tiny", "xs", "small", "b0", "_s"]


def shrink_setting(name, value):
    if type(value) is int and re.fullmatch(r".*_token_(id|index)", name):
        return value if value < 128 else 100 + value % 28
    if isinstance(value, list | tuple) and all(type(each) is int for each in value):
        small = next(
            (size for pattern, size in STAGES.items() if re.fullmatch(pattern, name)), None
        )
        return type(value)([small] * len(value)) if small else value
    sizes = (size for pattern, size in SIZES.items() if re.fullmatch(pattern, name))
    return min(value, next(sizes, value)) if type(value) is int else value


def shrink_config(settings):
    """Of a list with an item for each layer, it keeps two that differ if there are such."""
    depth = settings.get("num_hidden_layers")
    tiny = {}
    for name, value in settings.items():
        if isinstance(value, dict) and "model_type" in value:
            tiny[name] = shrink_config(value)
        elif isinstance(value, list) and len(value) == depth and depth > 2 and "layer" in name:
            tiny[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
        else:
            tiny[name] = shrink_setting(name, value)
    if type(heads := tiny.get("num_key_value_heads")) is int and not tiny.get("kv_lora_rank"):
        tiny["num_key_value_heads"] = max(heads // 2, 1)
    return tiny


def build_if_small(build):
    with torch.device("meta"):
        count = sum(each.numel() for each in build().parameters())
    if count > MAX_PARAMETERS:
        raise ValueError(f"it has {count} parameters")
    return build()


def drop_repeats(model):
    """Removes each block that is like the one before it, and has parameters."""
    for blocks in list(model.modules()):
        if isinstance(blocks, nn.Sequential | nn.ModuleList):
            kinds = [
                (type(each), [x.shape for x in each.parameters()], getattr(each, "shift_size", 0))
                for each in blocks
            ]
            for index in reversed(range(1, len(kinds))):
                if kinds[index][1] and kinds[index] == kinds[index - 1]:
                    del blocks[index]
    return model


def combine_inputs(model, choices):
    """Each way to give the parameters of `forward` one of their `choices`, which are sizes."""
    names = [name for name in inspect.signature(model.forward).parameters if name in choices]
    for values in itertools.islice(itertools.product(*map(choices.get, names)), 64):
        inputs = {
            name: torch.randn(value) if isinstance(value, tuple) else value
            for name, value in zip(names, values, strict=True)
            if value is not None
        }
        yield (), inputs


def make_transformer(name):
    import transformers

    config = transformers.AutoConfig.for_model(name)
    config = type(config).from_dict(shrink_config(config.to_dict()))
    model = build_if_small(lambda: transformers.AutoModel.from_config(config))
    ids, mask = torch.randint(3, 90, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    mask[1, -3:] = 0
    vision = getattr(config, "vision_config", None) or config
    side = getattr(vision, "image_size", 64)
    side = tuple(side) if isinstance(side, list | tuple) else (side or 64,) * 2
    channels, frames = getattr(vision, "num_channels", 3), getattr(vision, "num_frames", 2)
    bins = getattr(config, "num_mel_bins", 80)
    audio = [(2, bins, 2 * getattr(config, "max_source_positions", 32)), (2, 64, bins), None]
    patch = getattr(config, "patch_size", None)
    area = patch**2 * getattr(config, "temporal_patch_size", 1) if type(patch) is int else 1
    patches = [(16, channels * area)] * ("grid_thw" in inspect.signature(model.forward).parameters)
    choices = {
        "input_ids": [ids, None],
        "decoder_input_ids": [ids[:, :5]],
        "attention_mask": [mask, None],
        "hidden_states": [*patches, None],
        "grid_thw": [torch.tensor([[1, 4, 4]])],
        "pixel_values": [*patches, (2, channels, *side), (1, frames, channels, *side), None],
        "pixel_values_videos": [None, (1, frames, channels, *side)],
        "input_values": [(2, 2000), (2, 1, 2000), None],
        "input_features": audio,
    }
    return model, combine_inputs(model, choices)


def list_transformers():
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    return {name: functools.partial(make_transformer, name) for name in MODEL_MAPPING_NAMES}


def make_timm_model(family):
    import timm

    names = timm.list_models(module=family)
    name = next((x for word in SIZE_WORDS for x in names if word in x), names[0])
    try:
        model = timm.create_model(name, num_classes=10, img_size=64)
    except TypeError:
        model = timm.create_model(name, num_classes=10)
    sizes = [(2, 3, 64, 64), (1, *model.default_cfg["input_size"])]
    return drop_repeats(model), (((torch.randn(each),), {}) for each in sizes)


def list_timm():
    import timm

    return {name: functools.partial(make_timm_model, name) for name in timm.list_modules()}


def make_torchvision_model(names):
    from torchvision import models

    def count_parameters(name):
        weights = models.get_model_weights(name)
        return min((each.meta["num_params"] for each in weights), default=float("inf"))

    build = models.get_model_builder(min(names, key=count_parameters))
    options = (
        {"weights_backbone": None}
        if "weights_backbone" in inspect.signature(build).parameters
        else {}
    )
    sizes = [(2, 3, 64, 64), (1, 3, 224, 224), (1, 3, 299, 299), (1, 3, 4, 32, 32)]
    return drop_repeats(build(**options)), (((torch.randn(each),), {}) for each in sizes)


def list_torchvision():
    """Detectors are left out: with random weights their scores tie, so rounding picks the boxes."""
    from torchvision import models

    families = {}
    for name in models.list_models():
        family = models.get_model_builder(name).__module__.removeprefix("torchvision.models.")
        if not family.startswith(("quantization", "detection")):
            families.setdefault(family, []).append(name)
    return {key: functools.partial(make_torchvision_model, x) for key, x in families.items()}


def make_diffusion_model(name):
    import diffusers

    class_ = getattr(diffusers, name)
    parameters = inspect.signature(class_.__init__).parameters.values()
    settings = {
        x.name: shrink_setting(x.name, x.default) for x in parameters if x.default is not x.empty
    }
    for key, value in settings.items():
        if re.fullmatch(r"axes_dims?_rope|rope_axes_dim", key) and len(value) == 3:
            settings[key] = 4, 6, 6
    model = build_if_small(lambda: class_(**settings))
    channels = settings.get("in_channels") or 3
    images = [(1, channels, 16, 16), (1, channels, 32, 32), (1, channels, 5, 16, 16)]
    images += [
        (1, channels, 1, 32, 32),
        (1, 5, channels, 16, 16),
        (1, 16, channels),
        (1, channels, 64),
    ]
    choices = {
        "sample": images,
        "hidden_states": images,
        "timestep": [torch.tensor([7])],
        "encoder_hidden_states": [(1, 6, 32)],
        "encoder_attention_mask": [None, torch.ones(1, 6, dtype=torch.bool)],
        "pooled_projections": [(1, 32)],
        "class_labels": [None, torch.tensor([1])],
        "controlnet_cond": [(1, 3, 128, 128), *images[:1]],
        **dict.fromkeys(["original_size", "target_size", "crop_coords"], ((1, 2),)),
        "img_ids": [(16, 3)],
        "txt_ids": [(6, 3)],
    }
    return model, combine_inputs(model, choices)


def list_diffusers():
    import diffusers

    listed = diffusers.models._import_structure.values()
    names = [name for group in listed for name in group if re.search("Model$|^Autoencoder", name)]
    return {name: functools.partial(make_diffusion_model, name) for name in names}


LIBRARIES = {
    "transformers": list_transformers,
    "timm": list_timm,
    "diffusers": list_diffusers,
    "torchvision": list_torchvision,
}


def list_in_order(library):
    """Each architecture's name, with the function that makes it and its candidate inputs."""
    return sorted(
        LIBRARIES[library]().items(), key=lambda x: hashlib.sha256(x[0].encode()).digest()
    )


@torch.no_grad()
def prepare(make):
    """The model with the first inputs that it takes. Raises an exception if there are none."""
    torch.manual_seed(0)
    model, candidates = make()
    # Many models start a branch at zero or nearly so, which would hide a fault in it.
    for parameter in model.eval().float().parameters():
        if parameter.is_floating_point() and parameter.numel() and parameter.abs().max() < 1e-3:
            parameter.normal_(std=0.1)
    for args, kwargs in candidates:
        with contextlib.suppress(Exception):
            model(*args, **kwargs)
            return model, args, kwargs
    raise ValueError("it takes none of the inputs")
