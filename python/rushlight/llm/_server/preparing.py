"""From a request to the ids, options and grammar of its sequences. All of it may take long."""

import math
from dataclasses import dataclass
from typing import Any, cast

from .._completion import Completion
from .._grammars import Matcher
from .._model import Model
from .._options import Options
from .._text.chat import ChatTemplate
from . import protocol
from .errors import ApiError
from .protocol import ChatRequest, CompletionRequest, GenerationRequest
from .tools import CallReader, ToolUse

# No real text has as many, so more is refused without the work of tokenising it.
_CHARACTERS_PER_TOKEN = 32
# OpenAI's default for /completions.
_COMPLETION_TOKENS = 16


@dataclass
class Plan:
    """Each prompt gets `request.n` sequences."""

    request: GenerationRequest
    prompts: list[list[int]]
    options: Options
    matcher: Matcher | None
    template: ChatTemplate | None = None
    reader: CallReader | None = None

    @property
    def sequence_count(self) -> int:
        return len(self.prompts) * self.request.n

    def submit(self, model: Model) -> list[Completion]:
        completions: list[Completion] = []
        shown = self.reader.shown_tokens if self.reader else ()
        try:
            for prompt in self.prompts:
                for number in range(self.request.n):
                    options = self.options.copy()
                    if self.request.seed is not None:
                        options["seed"] = self.request.seed + (number << 40)
                    matcher = self.matcher and self.matcher.copy()
                    completions.append(
                        model.submit(
                            prompt, options, template=self.template, constraint=matcher, shown=shown
                        )
                    )
        except Exception:
            for completion in completions:
                completion.cancel()
            raise
        return completions


def _too_long(message: str, param: str) -> ApiError:
    return ApiError(message, param=param, code="context_length_exceeded")


def check_characters(count: int, most_tokens: int, param: str) -> None:
    if count > _CHARACTERS_PER_TOKEN * most_tokens:
        raise _too_long(
            f"the text has {count} characters, but the context holds {most_tokens} tokens", param
        )


def _get_most_prompt_tokens(model: Model) -> int:
    source = model.metadata.description and model.metadata.description.source
    return source.length if source else model.engine.context - 1


def _check_context(model: Model, prompt: list[int], max_tokens: int | None, param: str) -> None:
    if len(prompt) > (most := _get_most_prompt_tokens(model)):
        raise _too_long(
            f"the prompt has {len(prompt)} tokens, but the context has room for {most}", param
        )
    held = len(prompt) if model.kind == "decoder" else 1
    if held + (max_tokens or 0) > model.context:
        raise _too_long(
            f"max_tokens is {max_tokens}, but the prompt leaves only {model.context - held} of the "
            f"context's {model.context} tokens",
            "max_tokens",
        )


def _read_biases(given: dict[str, Any]) -> dict[int, float]:
    biases = {}
    for token, bias in given.items():
        is_id = token.isdecimal() and len(token) < 10
        if not is_id or type(bias) not in (int, float) or not -100 <= bias <= 100:
            raise ApiError(
                "logit_bias must give token ids numbers from -100 to 100", param="logit_bias"
            )
        biases[int(token)] = -math.inf if bias == -100 else bias
    return biases


def _choose_options(
    model: Model, request: GenerationRequest, max_tokens: int | None, logprobs: int | None
) -> Options:
    options = {name: getattr(request, name) for name in protocol.Sampling.model_fields}
    if request.temperature is None:
        # The protocol samples by default, though many models' own settings do not.
        options["temperature"] = model.metadata.generation_config.get("temperature", 1.0)
    # Other servers take this for "all".
    if request.top_k == -1:
        options["top_k"] = 0
    options |= {"max_tokens": max_tokens, "logprobs": logprobs}
    return cast(Options, options | {"logit_bias": _read_biases(request.logit_bias)})


def plan_completion(model: Model, request: CompletionRequest) -> Plan:
    if request.echo and request.logprobs is not None:
        raise ApiError("the log-probabilities of a prompt are not supported", param="echo")
    max_tokens = _COMPLETION_TOKENS if request.max_tokens is None else request.max_tokens
    prompts = []
    for prompt in request.prompt:
        if isinstance(prompt, str):
            check_characters(len(prompt), _get_most_prompt_tokens(model), "prompt")
        prompts.append(model.encode(prompt))
        _check_context(model, prompts[-1], request.max_tokens, "prompt")
    schema = request.get_schema()
    matcher = None if schema is None else model.get_grammars().compile_schema(schema)
    options = _choose_options(model, request, max_tokens, request.logprobs)
    return Plan(request, prompts, options, matcher)


def _convert_message(message: protocol.Message) -> dict[str, Any]:
    """As templates expect it."""
    fields = message.model_dump(include={"content", "name", "tool_call_id", "reasoning_content"})
    fields["role"] = "system" if message.role == "developer" else message.role
    fields["content"] = fields["content"] or ""
    for call in message.tool_calls:
        name, text = call.function.name, call.function.arguments or "{}"
        arguments = protocol.parse_json(text, f"what '{name}' was called with")
        function = {"name": name, "arguments": arguments}
        converted = {"id": call.id, "type": "function", "function": function}
        fields.setdefault("tool_calls", []).append(converted)
    return fields


def _gather_variables(request: ChatRequest, template: ChatTemplate) -> dict[str, Any]:
    variables = dict(request.chat_template_kwargs)
    if request.reasoning_effort is not None:
        if "reasoning_effort" not in template.source:
            raise ApiError(
                "this model's chat template has no reasoning_effort", param="reasoning_effort"
            )
        variables["reasoning_effort"] = request.reasoning_effort
    # A template prints these as tokens of its own, or they are the request's other fields.
    reserved = {"messages", "tools", "add_generation_prompt"}
    for name in variables:
        if name in reserved or name.endswith("_token"):
            raise ApiError(f"'{name}' cannot be set", param="chat_template_kwargs")
    return variables


def plan_chat(model: Model, request: ChatRequest) -> Plan:
    if request.top_logprobs and not request.logprobs:
        raise ApiError("top_logprobs needs logprobs to be true", param="top_logprobs")
    limits = {request.max_tokens, request.max_completion_tokens} - {None}
    if len(limits) > 1:
        raise ApiError("max_tokens and max_completion_tokens differ", param="max_tokens")
    max_tokens = next(iter(limits), None)

    written = request.model_dump_json(
        include={"messages", "tools", "chat_template_kwargs"}, exclude_unset=True
    )
    check_characters(len(written), _get_most_prompt_tokens(model), "messages")
    messages = [_convert_message(each) for each in request.messages]
    has_calls = any(each.tool_calls or each.role == "tool" for each in request.messages)
    uses_tools = bool(request.tools) or has_calls or request.tool_choice not in ("auto", "none")
    template = model.get_template(has_tools=uses_tools)
    variables = _gather_variables(request, template)
    tool_use = ToolUse(model, template, variables, request) if uses_tools else None
    messages, tools = tool_use.present(messages) if tool_use else (messages, None)
    prompt = template.encode(messages, tools, variables)
    _check_context(model, prompt, max_tokens, "messages")

    matcher, reader = None, tool_use.reader if tool_use else None
    if tool_use and reader:
        matcher = tool_use.compile_grammar()
    elif (schema := request.get_schema()) is not None:
        matcher = model.get_grammars(template).compile_schema(schema)
    logprobs = request.top_logprobs if request.logprobs else None
    options = _choose_options(model, request, max_tokens, logprobs)
    return Plan(request, [prompt], options, matcher, template, reader)
