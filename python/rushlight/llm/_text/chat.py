"""From a conversation to the ids of a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import Error
from .control import MARK, ControlTokens
from .messages import Message, as_plain_data, prepare_messages
from .templates import Template
from .tokenizer import Tokenizer, require_unicode

_CONTENT = "Zq7"
_SAMPLE = [{"role": role, "content": _CONTENT} for role in ("user", "assistant", "user")]


class ChatTemplate:
    """One of a model's templates. Any number of threads may use it."""

    def __init__(
        self, source: str, tokenizer: Tokenizer, special_tokens: Mapping[str, Any]
    ) -> None:
        self._template, self._special_tokens = Template(source), special_tokens
        after_user, after_assistant = self._find_gaps_between_turns()
        added = tokenizer.added_tokens.items()
        marked = {id: token.content for id, token in added if MARK.search(token.content)}
        # The token that ends the assistant's turn, which a model's settings may fail to list.
        self.end_tokens = {id for id in marked if after_assistant.lstrip().startswith(marked[id])}
        # Some tokenizers do not mark as special those that open and close a user's turn. Others
        # that stand between turns, such as <think>, may also stand in a reply.
        borders = {id for id in marked if marked[id] in after_assistant}
        borders |= {id for id in marked if after_user.lstrip().startswith(marked[id])}
        self._controls = ControlTokens(tokenizer, borders | tokenizer.special_tokens.keys(), source)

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
        # Some templates fail without tools, so the test is whether more of them change anything.
        if tools and rendered == self._render(given | {"tools": given["tools"] * 2}):
            raise Error("the model's chat template has no place for tools", "usage")
        disguise = self._controls.make_disguise(rendered)
        in_disguise = disguise.put_on(given)
        disguised = rendered if in_disguise == given else self._render(in_disguise)
        return self._controls.encode(rendered, disguised, disguise)

    def _find_gaps_between_turns(self) -> list[str]:
        """What follows a user's words in a sample, and what follows the assistant's."""
        try:
            gaps = self.render(_SAMPLE, add_generation_prompt=False).split(_CONTENT)[1:-1]
        except Error:
            gaps = []
        return gaps if len(gaps) == 2 else ["", ""]

    def _gather(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None,
        variables: Mapping[str, Any] | None,
        add_generation_prompt: bool,
    ) -> dict[str, Any]:
        if not isinstance(tools, list | tuple | None) or not isinstance(variables, Mapping | None):
            raise Error("tools must be a list, and variables a dict", "usage")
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
