"""Makes the engine's request from a caller's options and the model's own generation config."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from .._errors import Error
from .._settings import require_known
from ._engine import Sampling


class Options(TypedDict, total=False):
    """None, like leaving one out, means the model's own default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    logprobs: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    # The text is JSON that fits this JSON schema.
    schema: Mapping[str, Any] | None


_FILTERS = ("top_k", "top_p", "min_p")
# The settings of a generation config that are not followed, each with its value that does nothing.
_UNSUPPORTED = {
    "num_beams": 1,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "top_h": None,
    "penalty_alpha": 0.0,
    "guidance_scale": 1.0,
    "sequence_bias": None,
    "exponential_decay_length_penalty": None,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "return_timestamps": False,
}


def list_unsupported(config: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}={config[name]}"
        for name, neutral in _UNSUPPORTED.items()
        if config.get(name) not in (None, neutral)
    ]


def list_end_tokens(config: Mapping[str, Any]) -> list[int]:
    ends = config.get("eos_token_id", [])
    return [ends] if isinstance(ends, int) else list(ends)


def choose_sampling(config: Mapping[str, Any], options: Options) -> Sampling:
    require_known(options, Options.__annotations__)
    names = {each.name for each in dataclasses.fields(Sampling)}
    given: dict[str, Any] = {
        name: value for name, value in options.items() if name in names and value is not None
    }
    samples = config.get("do_sample") or any(name in given for name in _FILTERS)
    defaults: dict[str, Any] = {
        "temperature": config.get("temperature", 1.0) if samples else 0.0,
        "suppressed": config.get("suppress_tokens", ()),
        "suppressed_first": config.get("begin_suppress_tokens", ()),
        **{name: config[name] for name in (*_FILTERS, "repetition_penalty") if name in config},
    }
    return Sampling(**defaults | given)


def list_stop_strings(config: Mapping[str, Any], options: Options) -> list[str]:
    stop = options.get("stop")
    if stop is None:
        stop = config.get("stop_strings", ())
    strings = [stop] if isinstance(stop, str) else stop
    if not isinstance(strings, Collection) or not all(isinstance(s, str) and s for s in strings):
        raise Error(f"stop must be text that is not empty, or a list of it, not {stop!r}", "usage")
    return list(strings)
