"""Refuses what a request may not hold, before it is queued."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import Error
from .._description import Description
from .requests import Source


def read_integer(name: str, value: Any, least: int | None = 0) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise Error(f"{name} must be an integer, not {value!r}", "usage")
    if least is not None and int(value) < least:
        raise Error(f"{name} must be at least {least}, not {value}", "usage")
    return int(value)


def read_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """It must be finite in float32."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise Error(f"{name} must be a number, not {value!r}", "usage")
    largest = float(np.finfo(np.float32).max)
    if not -largest <= value <= largest:  # type: ignore[operator]
        raise Error(f"{name} must be finite, not {value}", "usage")
    if not least <= float(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise Error(f"{name} must be {bounds}, not {value}", "usage")
    return float(value)


def read_ids(name: str, values: Iterable[Any], vocabulary: int) -> list[int]:
    try:
        if isinstance(values, str | bytes):
            raise TypeError("it is text")
        ids = list(map(operator.index, values))
    except TypeError as error:
        raise Error(f"{name} must hold token ids: {error}", "usage") from None
    for extreme in (min(ids), max(ids)) if ids else ():
        if not 0 <= extreme < vocabulary:
            raise Error(
                f"{name} holds the id {extreme}, but the model's ids are 0 to {vocabulary - 1}",
                "usage",
            )
    return ids


def read_tokens(name: str, values: Iterable[Any], vocabulary: int, most: int) -> list[int]:
    ids = read_ids(name, values, vocabulary)
    if not ids:
        raise Error(f"{name} is empty", "usage")
    if len(ids) > most:
        raise Error(f"{name} has {len(ids)} tokens, but the context holds {most}", "usage")
    return ids


def read_source(
    source: Source | None, description: Description, most_tokens: int
) -> tuple[NDArray[Any] | None, int]:
    """A copy of the source as `encode` takes it, and its `source_length`."""
    expected = description.source
    if expected is None:
        if source is not None:
            raise Error("this model has no encoder, so it takes no source", "usage")
        return None, 0
    if source is None:
        raise Error("this model has an encoder, so it needs a source", "usage")
    if expected.feature_sizes is None:
        ids = read_tokens("the source", source, description.vocabulary, most_tokens)
        return np.array(ids, np.int64), len(ids)
    features = np.asarray(source)
    if features.dtype.kind != "f" or features.shape != expected.feature_sizes:
        raise Error(
            f"the source must be floats of the sizes {list(expected.feature_sizes)}, "
            f"not {features.dtype} of {list(features.shape)}",
            "usage",
        )
    if not np.isfinite(features).all():
        raise Error("the source holds NaN or infinity", "usage")
    return features.astype(np.float32, order="C"), expected.length
