"""From a conversation to the ids of a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import Error
from .control import MARK, ControlTokens
from .messages import Message, as_plain_data, prepare_messages
from .templates import Template
from .tokenizer import Tokenizer, require_unicode

_REPLY = "Zq7"
_SAMPLE = [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": _REPLY},
    {"role": "user", "content": "b"},
]


class ChatTemplate:
    """One of a model's templates. Any number of threads may use it."""

    def __init__(
        self, source: str, tokenizer: Tokenizer, special_tokens: Mapping[str, Any]
    ) -> None:
        self._template, self._special_tokens = Template(source), special_tokens
        try:
            sample = self.render(_SAMPLE, add_generation_prompt=False)
        except Error:
            sample = ""
        # Some tokenizers do not mark as special the tokens that stand between turns.
        added = tokenizer.added_tokens
        markers = {
            id
            for id in tokenizer.encode(sample, add_special_tokens=False)
            if id in added and MARK.search(added[id].content)
        }
        self._controls = ControlTokens(tokenizer, markers | tokenizer.special_tokens.keys(), source)
        after_reply = sample.partition(_REPLY)[2].lstrip()
        # The token that ends the assistant's turn, which a model's settings may fail to list.
        self.end_tokens = {id for id in markers if after_reply.startswith(added[id].content)}

    @property
    def source(self) -> str:
        return self._template.source

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        """The text alone, in which the template's tokens cannot be told from a user's."""
        return self._render(self._gather(messages, tools, variables, add_generation_prompt))

    def encode(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = True,
    ) -> list[int]:
        """Special tokens stay text wherever the arguments spell them."""
        given = self._gather(messages, tools, variables, add_generation_prompt)
        rendered = self._render(given)
        require_unicode(rendered)
        if tools and rendered == self._render(given | {"tools": None}):
            raise Error("the model's chat template has no place for tools", "usage")
        disguise = self._controls.make_disguise(rendered)
        in_disguise = disguise.put_on(given)
        disguised = rendered if in_disguise == given else self._render(in_disguise)
        return self._controls.encode(rendered, disguised, disguise)

    def _gather(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None,
        variables: Mapping[str, Any] | None,
        add_generation_prompt: bool,
    ) -> dict[str, Any]:
        try:
            return {
                "documents": None,
                **as_plain_data(variables or {}),
                "messages": prepare_messages(messages, self._template.takes_parts),
                "tools": as_plain_data(tools),
                "add_generation_prompt": add_generation_prompt,
            }
        except RecursionError:
            raise Error("the conversation is nested too deeply", "usage") from None

    def _render(self, given: Mapping[str, Any]) -> str:
        return self._template.render({**self._special_tokens, **given})
