"""Builds a model from its config, with no memory for its weights."""

import inspect
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from ..._errors import Error
from .definition import Recipe, Tensors


def build_skeleton(config: Any) -> Any:
    auto_class = _choose_auto_class(config)
    # Left to the config, these could name code to download.
    options: dict[str, Any] = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model_class = auto_class._model_mapping[type(config)]
    # An encoder's pooler serves only classifiers, and many checkpoints lack it.
    if "add_pooling_layer" in inspect.signature(model_class.__init__).parameters:
        options["add_pooling_layer"] = False
    try:
        with torch.device("meta"):
            model = auto_class.from_config(
                config, dtype=torch.float32, trust_remote_code=False, **options
            )
    except Exception as error:
        raise Error(f"transformers cannot build this {config.model_type} model: {error}") from error
    return model.eval().requires_grad_(False)


def _choose_auto_class(config: Any) -> Any:
    def find_among(*auto_classes: Any) -> list[Any]:
        return [auto for auto in auto_classes if type(config) in auto._model_mapping]

    def is_saved_as(auto_class: Any) -> bool:
        name = getattr(auto_class._model_mapping[type(config)], "__name__", None)
        return name in (config.architectures or ())

    encoder_decoders = find_among(
        transformers.AutoModelForSpeechSeq2Seq, transformers.AutoModelForSeq2SeqLM
    )
    decoders = find_among(
        transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText
    )
    encoders = find_among(transformers.AutoModelForTextEncoding)
    if not encoders and find_among(transformers.AutoModelForMaskedLM):
        encoders = find_among(transformers.AutoModel)
    # One config may serve several kinds, as BERT's and Whisper's also describe decoders.
    if config.is_encoder_decoder:
        candidates = encoder_decoders + encoders
    elif getattr(config, "is_decoder", False):
        candidates = decoders + encoders
    elif find_among(transformers.AutoModelForMaskedLM):
        candidates = encoders + decoders
    else:
        candidates = decoders + encoders + encoder_decoders
    if not candidates:
        raise Error(f"a model of type '{config.model_type}' is no language model", "unsupported")
    return next(filter(is_saved_as, candidates), candidates[0])


def complete_skeleton(
    model: Any, recipes: Mapping[str, Recipe], stored: Tensors, origin: str
) -> dict[str, Recipe]:
    """Checks the recipes, adds those of tied weights, and gives values to what needs none."""
    recipes = _follow_ties(model, recipes)
    state = model.state_dict()
    for name, recipe in recipes.items():
        weight, wanted = recipe(stored), state[name]
        if weight.shape != wanted.shape:
            raise Error(
                f"{origin}: '{name}' has the sizes {list(weight.shape)}, but the model's config "
                f"asks for {list(wanted.shape)}"
            )
    missing = [name for name in state if name not in recipes]
    if lacking := [name for name in missing if not _may_be_missing(model, name)]:
        raise _make_missing_error(origin, lacking)
    _compute_constants(model, missing, origin)
    return recipes


def _follow_ties(model: Any, given: Mapping[str, Recipe]) -> dict[str, Recipe]:
    """Where a checkpoint holds both of two tied weights, they may differ, so each is used."""
    groups = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        groups[id(tensor)].append(name)
    recipes = {}
    for names in groups.values():
        present = [name for name in names if name in given]
        if not present:
            continue
        sources = (model.all_tied_weights_keys.get(name) for name in names)
        shared = given[next((source for source in sources if source in present), present[0])]
        for name in names:
            recipes[name] = given.get(name, shared)
            if recipes[name] is not shared:
                _replace(model, name, torch.empty_like(model.get_parameter_or_buffer(name)))
    return recipes


def _may_be_missing(model: Any, name: str) -> bool:
    patterns = model._keys_to_ignore_on_load_missing or ()
    return any(re.search(pattern, name) for pattern in patterns)


def _compute_constants(model: Any, missing: list[str], origin: str) -> None:
    """The model's own initialisation computes tables such as the rotary frequencies."""
    unsaved = [name for name, _ in model.named_non_persistent_buffers(remove_duplicate=False)]
    # A table comes out the same for any seed. A weight that is random, or is left blank, does not.
    first = _initialize(model, missing, seed=0) if missing else {}
    second = _initialize(model, missing + unsaved, seed=1)
    if lacking := [
        name for name in second if not second[name].equal(first.get(name, second[name]))
    ]:
        raise _make_missing_error(origin, lacking)


def _initialize(model: Any, names: list[str], seed: int) -> Tensors:
    for name in names:
        old = model.get_parameter_or_buffer(name)
        if old.is_meta:
            blank = torch.nan if old.is_floating_point() else 0
            _replace(model, name, torch.full_like(old, blank, device="cpu"))
    for tensor in model.state_dict(keep_vars=True).values():
        tensor._is_hf_initialized = tensor.is_meta
    for module in model.modules():
        module._is_hf_initialized = False
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model.initialize_weights()
    return {name: model.get_parameter_or_buffer(name).clone() for name in names}


def _replace(model: Any, name: str, tensor: torch.Tensor) -> None:
    path, _, leaf = name.rpartition(".")
    module = model.get_submodule(path)
    is_parameter = isinstance(getattr(module, leaf), torch.nn.Parameter)
    setattr(module, leaf, torch.nn.Parameter(tensor, False) if is_parameter else tensor)


def _make_missing_error(origin: str, names: list[str]) -> Error:
    more = f", and {len(names) - 1} more" if len(names) > 1 else ""
    return Error(f"{origin} lacks the weight '{names[0]}'{more}")
