"""What a model that listens starts from: the features of the audio, and its decoder's prompt."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import Error
from ._extra import needed_for


class FeatureExtractor:
    """The model's own, which takes `transformers` but not PyTorch."""

    def __init__(self, settings: Mapping[str, Any], sizes: tuple[int, ...]) -> None:
        with needed_for("audio"):
            import transformers

        name = str(settings.get("feature_extractor_type"))
        kind = getattr(transformers, name, None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.SequenceFeatureExtractor)):
            raise Error(f"transformers has no feature extractor '{name}'", "unsupported")
        self._extractor: Any = kind.from_dict(dict(settings))
        self._sizes = sizes

    def extract(self, audio: ArrayLike, sampling_rate: int | None) -> NDArray[np.float32]:
        rate = self._extractor.sampling_rate
        if sampling_rate != rate:
            raise Error(
                f"the model takes {rate} samples a second; "
                + ("state" if sampling_rate is None else "resample the audio, and state")
                + f" sampling_rate={rate}",
                "usage",
            )
        samples = np.asarray(audio)
        if samples.ndim != 1 or samples.dtype.kind != "f" or not samples.size:
            raise Error(
                "audio must be one channel of floats from -1 to 1, but it has the dtype "
                f"{samples.dtype} and the sizes {list(samples.shape)}",
                "usage",
            )
        if not np.isfinite(samples).all():
            raise Error("the audio holds NaN or infinity", "usage")
        # Left to itself, it would cut off what is too long.
        extracted = self._extractor(
            samples.astype(np.float32), sampling_rate=rate, truncation=False, return_tensors="np"
        )
        features = np.asarray(extracted[self._extractor.model_input_names[0]][0], np.float32)
        if features.shape != self._sizes:
            raise Error(
                f"{samples.size / rate:.4g} s of audio give features of the sizes "
                f"{list(features.shape)}, but the model takes {list(self._sizes)}; "
                "cut long audio into pieces",
                "usage",
            )
        return np.ascontiguousarray(features)


def make_decoder_prompt(
    config: Mapping[str, Any],
    language: str | None,
    task: str | None,
    score: Callable[[list[int]], NDArray[np.float32]],
) -> list[int]:
    """The start token, then any that the config has for the language, the task and no timestamps.

    A language that nothing names is the one whose token the model finds likeliest.
    """
    start = config.get("decoder_start_token_id", config.get("bos_token_id"))
    if start is None:
        raise Error("the model's generation config has no decoder_start_token_id", "unsupported")
    language, task = language or config.get("language"), task or config.get("task")
    languages, tasks = config.get("lang_to_id", {}), config.get("task_to_id", {})
    forced = [] if language or task else config.get("forced_decoder_ids", [])
    # A place that is None is left to the model, and only the language's ever is.
    rest = [token for _, token in forced if token is not None]
    if language:
        rest = [_look_up("language", language, languages)]
    elif languages and not (forced and forced[0][1] is not None):
        ids = list(languages.values())
        rest.insert(0, ids[int(score([start])[-1, ids].argmax())])
    if task or (language and tasks):
        rest.append(_look_up("task", task or "transcribe", tasks))
    if (token := config.get("no_timestamps_token_id")) is not None and token not in rest:
        rest.append(token)
    return [start, *rest]


def _look_up(kind: str, name: str, tokens: Mapping[str, int]) -> int:
    ids = {key.strip("<|>"): id for key, id in tokens.items()}
    if (id := ids.get(str(name).lower().strip("<|>"))) is None:
        known = f"its {kind}s are {', '.join(ids)}" if ids else f"it has no choice of {kind}"
        raise Error(f"the model knows no {kind} {name!r}; {known}", "usage")
    return id
