"""Makes a model follow a JSON schema or another grammar, with llguidance."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import llguidance
import llguidance.numpy
import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from ._text.tokenizer import Tokenizer

# llguidance recurses, and overflows the stack some way beyond these.
_MOST_VALUES, _MOST_DEPTH, _MOST_REFERENCE_DEPTH, _LONGEST_PATTERN = 5000, 64, 2000, 2000
_JSON_OPTIONS = {
    # Given a choice, a model may write white space for ever.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}
# Its verbose errors quote what the model has written.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)


def _check_size(schema: Any) -> None:
    pending, count = [(schema, 0)], 0
    # A chain of references follows each at most once, so the sum of these bounds its depth.
    reference_depths: dict[str, int] = {}
    while pending:
        value, depth = pending.pop()
        children: Collection[Any] = value if isinstance(value, list | tuple) else ()
        if isinstance(value, dict):
            children = value.values()
            if isinstance(target := value.get("$ref"), str):
                reference_depths[target] = max(depth + 1, reference_depths.get(target, 0))
            keyed = value.get("patternProperties")
            for pattern in [value.get("pattern"), *(keyed if isinstance(keyed, dict) else ())]:
                if isinstance(pattern, str) and len(pattern) > _LONGEST_PATTERN:
                    raise Error(f"a pattern has over {_LONGEST_PATTERN} characters", "usage")
        count += len(children)
        if count > _MOST_VALUES:
            raise Error(f"the schema holds over {_MOST_VALUES} values", "usage")
        if depth > _MOST_DEPTH:
            raise Error(f"the schema is nested over {_MOST_DEPTH} deep", "usage")
        pending += ((child, depth + 1) for child in children)
    if sum(reference_depths.values()) > _MOST_REFERENCE_DEPTH:
        raise Error("the schema refers to too many definitions", "usage")


def spell_schema(schema: Mapping[str, Any]) -> str:
    """The body of a rule, in llguidance's Lark syntax, for the JSON values that fit."""
    if not isinstance(schema, Mapping):
        raise Error(f"a schema is a dict, not {type(schema).__name__}", "usage")
    # Replacing any options of the schema's own keeps it from asking for keywords to be ignored.
    fields = {**schema, "x-guidance": _JSON_OPTIONS}
    _check_size(fields)
    try:
        return f"%json {json.dumps(fields, allow_nan=False)}"
    except (TypeError, ValueError) as error:
        raise Error(f"the schema is not JSON: {error}", "usage") from None


class Matcher:
    """The engine's constraint for one sequence."""

    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    def copy(self) -> "Matcher":
        return Matcher(self._matcher.deep_copy())

    def fill_mask(self, mask: NDArray[np.int32]) -> None:
        llguidance.numpy.fill_next_token_bitmask(self._matcher, mask[None])
        _require_sound(self._matcher)

    def accept(self, token: int) -> bool:
        self._matcher.consume_token(token)
        _require_sound(self._matcher)
        return self._matcher.is_stopped()


def _require_sound(matcher: llguidance.LLMatcher) -> None:
    if not matcher.is_error():
        return
    # Leaves out its quotation of the grammar, and the place in it, which the user never saw.
    cause = re.split(r"\n *\d+ \||\n<non-verbose", matcher.get_error())[0]
    cause = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", cause)
    cause = cause.replace("NoExtensionBias", "no text fits it").partition(". Enable '")[0]
    raise Error(f"the schema cannot be enforced: {cause[:400]}", "usage")


class Grammars:
    """Compiles grammars for one vocabulary. Any number of threads may use it."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: Collection[int]) -> None:
        try:
            self.vocabulary = llguidance.LLTokenizer(
                tokenizer.source.decode(), n_vocab=size, eos_token=sorted(end_tokens) or None
            )
        except ValueError as error:
            raise Error(
                f"no schema can be enforced with this model's tokenizer: {error}", "unsupported"
            ) from None

    def compile(self, grammar: str) -> Matcher:
        """Takes Lark's syntax. Other threads run meanwhile."""
        matcher = llguidance.LLMatcher(self.vocabulary, grammar, log_level=0, limits=_LIMITS)
        # Some faults show only in the first mask.
        matcher.compute_bitmask()
        _require_sound(matcher)
        if warnings := matcher.get_grammar_warnings():
            raise Error(f"the schema cannot be enforced: {warnings[0]}", "usage")
        return Matcher(matcher)

    def compile_schema(self, schema: Mapping[str, Any]) -> Matcher:
        return self.compile(f"start: {spell_schema(schema)}")
