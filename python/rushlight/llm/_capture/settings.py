"""Sets a model up to be traced, and finds how long its sequences may be."""

from typing import Any

# For a model that states no limit, as a recurrent one or one with relative positions.
_LONGEST_CONTEXT = 2**20
_LENGTH_NAMES = ("max_position_embeddings", "max_seq_len")


def _get_limit(config: Any, *names: str) -> int:
    limits = (getattr(config, name, None) for name in (*names, *_LENGTH_NAMES))
    return min(next((x for x in limits if x and x > 0), _LONGEST_CONTEXT), _LONGEST_CONTEXT)


def _list_rope_parameters(config: Any) -> list[dict[str, Any]]:
    """A model has one set, or one for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [parameters, *(x for x in parameters.values() if isinstance(x, dict))]


def find_context(model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    # Past this length LongRoPE changes its frequencies, which outdates all the keys so far.
    switches = (
        parameters["original_max_position_embeddings"]
        for parameters in _list_rope_parameters(config)
        if parameters.get("rope_type") == "longrope"
    )
    return min([_get_limit(config, "max_target_positions"), *switches])


def find_source_length(model: Any) -> int:
    return _get_limit(model.get_encoder().config, "max_source_positions")


def prepare(model: Any) -> None:
    """Chooses the spellings that have no branch on data, and that fusion knows."""
    for module in model.modules():
        if config := getattr(module, "config", None):
            config._attn_implementation = "eager"
            config._experts_implementation = "batched_mm"
        # Within `find_context`, the frequencies stay as they are at the start.
        if isinstance(rope_type := getattr(module, "rope_type", None), dict):
            module.rope_type = dict.fromkeys(rope_type, "default")
        elif rope_type in ("dynamic", "longrope"):
            module.rope_type = "default"
