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
from . import _grammar_trial
from ._text.tokenizer import Tokenizer

_LONGEST_SCHEMA = 250_000
_JSON_OPTIONS = {
    # Given a choice, a model may write white space for ever.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}
# Its verbose errors quote what the model has written.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)


def spell_schema(schema: Mapping[str, Any]) -> str:
    """The body of a rule, in llguidance's Lark syntax, for the JSON values that fit."""
    if not isinstance(schema, Mapping):
        raise Error(f"a schema is a dict, not {type(schema).__name__}", "usage")
    # Replacing any options of the schema's own keeps it from asking for keywords to be ignored.
    fields = {**schema, "x-guidance": _JSON_OPTIONS}
    try:
        text = json.dumps(fields, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"the schema is not JSON: {error}", "usage") from None
    if len(text) > _LONGEST_SCHEMA:
        raise Error(f"the schema has over {_LONGEST_SCHEMA} characters", "usage")
    return f"%json {text}"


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
        if not _grammar_trial.is_affordable(grammar):
            raise Error("the schema cannot be enforced: it is too costly to compile", "usage")
        matcher = llguidance.LLMatcher(self.vocabulary, grammar, log_level=0, limits=_LIMITS)
        # Some faults show only in the first mask.
        matcher.compute_bitmask()
        _require_sound(matcher)
        if warnings := matcher.get_grammar_warnings():
            raise Error(f"the schema cannot be enforced: {warnings[0]}", "usage")
        return Matcher(matcher)

    def compile_schema(self, schema: Mapping[str, Any]) -> Matcher:
        return self.compile(f"start: {spell_schema(schema)}")
