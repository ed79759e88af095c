"""What one request asks of tools."""

from collections.abc import Mapping
from typing import Any

from ..._grammars import Matcher
from ..._model import Model
from ..._text.chat import ChatTemplate
from ..errors import ApiError
from ..protocol import ChatRequest, Function, ToolChoice
from . import convention
from .formats import learn_format
from .grammar import GrammarWriter
from .reading import CallReader

Json = dict[str, Any]


def _choose(request: ChatRequest) -> tuple[list[Function], bool]:
    """The functions that may be called, and whether one must be."""
    functions = {tool.function.name: tool.function for tool in request.tools}
    if len(functions) < len(request.tools):
        raise ApiError("two tools have the same name", param="tools")
    choice, names = request.tool_choice, list(functions)
    if not isinstance(choice, ToolChoice):
        names, is_required = [] if choice == "none" else names, choice == "required"
    elif choice.type == "function" and choice.function:
        names, is_required = [choice.function.name], True
    elif choice.type == "allowed_tools" and choice.allowed_tools:
        names = [tool.function.name for tool in choice.allowed_tools.tools]
        is_required = choice.allowed_tools.mode == "required"
    else:
        raise ApiError(f"tool_choice lacks the field '{choice.type}'", param="tool_choice")
    if not functions.keys() >= set(names) or (is_required and not names):
        raise ApiError("tool_choice asks for a function that tools lacks", param="tool_choice")
    return [functions[name] for name in names], is_required


class ToolUse:
    def __init__(
        self,
        model: Model,
        template: ChatTemplate,
        variables: Mapping[str, Any],
        request: ChatRequest,
    ) -> None:
        self._model, self._template, self._request = model, template, request
        self._functions, self._is_required = _choose(request)
        self._schemas = {function.name: function.parameters for function in self._functions}
        added = model.tokenizer.added_tokens.items()
        self._tokens = {id: token.content for id, token in added if not token.content.isspace()}
        self._ends = model.list_end_tokens(template)
        self._own_format = learn_format(
            lambda messages, tools, begins: template.render(messages, tools, variables, begins),
            self._tokens.values(),
            [self._tokens[id] for id in self._ends & self._tokens.keys()],
        )
        self._format = self._own_format or convention.FORMAT
        # None if the reply may call nothing.
        self.reader = None
        if self._functions:
            self.reader = CallReader(self._format, self._schemas, self._tokens, self._is_required)

    def present(self, messages: list[Json]) -> tuple[list[Json], list[Json] | None]:
        """The messages and the tools to give the template."""
        offered = [tool.function for tool in self._request.tools] if self._functions else []
        tools = [
            {"type": "function", "function": each.model_dump(exclude={"strict"})}
            for each in offered
        ]
        if not self._own_format:
            return convention.rewrite(messages, tools), None
        # Some templates label a result with its function's name, which the protocol leaves out.
        calls = (call for message in messages for call in message.get("tool_calls", ()))
        names = {call["id"]: call["function"]["name"] for call in calls}
        named = [
            each | {"name": each["name"] or names.get(each["tool_call_id"])} for each in messages
        ]
        return named, tools or None

    def compile_grammar(self) -> Matcher | None:
        """None if the model may write as it likes."""
        assert self.reader
        request, content = self._request, self._request.get_schema()
        is_named = isinstance(request.tool_choice, ToolChoice) and request.tool_choice.function
        allows_several = request.parallel_tool_calls and not is_named
        is_strict = any(function.strict for function in self._functions)
        allows_all = len(self._functions) == len(request.tools)
        if (
            allows_several
            and allows_all
            and content is None
            and not (self._is_required or is_strict)
        ):
            return None
        grammars = self._model.get_grammars(self._template)
        is_special = grammars.vocabulary.is_special_token
        special_tokens = {text: id for id, text in self._tokens.items() if is_special(id)}
        writer = GrammarWriter(self._format, special_tokens)
        if self._is_required:
            # A model that was not trained on the format tends to repeat its call without end.
            allows_several = allows_several and self._own_format is not None
            return grammars.compile(writer.write_required(self._schemas, allows_several))
        mark = self.reader.mark
        grammar = writer.write_optional(self._schemas, allows_several, mark, content, self._ends)
        return grammars.compile(grammar)
