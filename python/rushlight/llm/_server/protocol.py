"""The requests of OpenAI's protocol. A field that is not named here is refused."""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
import pydantic_core
from pydantic import BeforeValidator, Field

from .errors import ApiError

_Item = TypeVar("_Item")
# Without `fail_fast`, a long list of wrong items makes as many errors.
_List = Annotated[list[_Item], Field(fail_fast=True)]
_Some = Annotated[list[_Item], Field(fail_fast=True, min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]
_MOST_FIELDS = 100


def _as_list(value: Any) -> Any:
    is_one = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if is_one or isinstance(value, str) else value


# One text, one list of ids, or several of either.
_Prompts = Annotated[_Some[str | _Some[int]], BeforeValidator(_as_list), Field(max_length=2048)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class _Object(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        """Clients send null for what they leave unset, and send back the nulls of our replies."""
        if not isinstance(given, dict) or len(given) > _MOST_FIELDS:
            raise ValueError(f"it must be an object of at most {_MOST_FIELDS} fields")
        return {name: value for name, value in given.items() if value is not None}


class Request(_Object):
    model: str = ""
    # It only labels the request.
    user: str = ""


class EmbeddingRequest(Request):
    input: _Prompts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class _StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Sampling(_Object):
    """The fields that are options of `generate` as they are."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: float | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    seed: int | None = None
    stop: Annotated[_List[_Stop], BeforeValidator(_as_list), Field(max_length=16)] | None = None
    # OpenAI has none of these.
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None


class _JsonSchema(_Object):
    name: str = ""
    description: str = ""
    body: dict[str, Any] = Field(alias="schema")
    # Every schema is enforced.
    strict: bool = True


class _ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> "_ResponseFormat":
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("the type 'json_schema' and the field of that name go together")
        return self


class GenerationRequest(Request, Sampling):
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1)] = 1
    logit_bias: dict[str, Any] = Field(default_factory=dict)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _ResponseFormat = _ResponseFormat(type="text")

    def get_schema(self) -> dict[str, Any] | None:
        if self.response_format.json_schema:
            return self.response_format.json_schema.body
        return {"type": "object"} if self.response_format.type == "json_object" else None


class CompletionRequest(GenerationRequest):
    prompt: _Prompts
    logprobs: _Alternatives | None = None
    echo: bool = False
    best_of: Literal[1] = 1
    suffix: Literal[""] = ""


class _TextPart(_Object):
    # Nothing is ever fetched: a part with an image, audio or a file is refused.
    type: Literal["text"]
    text: str


class _Call(_Object):
    name: str
    arguments: str
    # The `openai` package adds this to the replies that programs send back.
    parsed_arguments: Any = None


class _ToolCall(_Object):
    id: str
    type: Literal["function"] = "function"
    function: _Call
    # As above, for a reply that was streamed.
    index: int = 0


class Message(_Object):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | _List[_TextPart] | None = None
    name: str | None = None
    tool_calls: _List[_ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    # These only repeat what the content says.
    annotations: Any = None
    parsed: Any = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Message":
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only the assistant calls tools")
        if self.content is None and self.role != "assistant":
            raise ValueError("it has no content")
        return self


class Function(_Object):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False


class _Tool(_Object):
    type: Literal["function"]
    function: Function


_Tools = Annotated[_List[_Tool], Field(max_length=128)]


class _AllowedTools(_Object):
    mode: Literal["auto", "required"]
    tools: _Tools


class ToolChoice(_Object):
    type: Literal["function", "allowed_tools"]
    function: Function | None = None
    allowed_tools: _AllowedTools | None = None


class ChatRequest(GenerationRequest):
    messages: Annotated[_Some[Message], Field(max_length=4096)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    tools: _Tools = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    # These go to the chat template. OpenAI has only the first.
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    # These can have only the value that asks for nothing.
    modalities: _Some[Literal["text"]] | None = None
    store: Literal[False] = False
    verbosity: Literal["medium"] = "medium"
    # These are labels and hints, which change no answer.
    metadata: Any = None
    prediction: Any = None
    prompt_cache_key: str = ""
    prompt_cache_options: Any = None
    prompt_cache_retention: str = ""
    safety_identifier: str = ""
    service_tier: str = ""


RequestT = TypeVar("RequestT", bound=Request)


def parse_json(text: str | bytes, what: str) -> Any:
    """It refuses NaN, lone surrogates and deep nesting."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ApiError(f"{what} is not valid JSON: {error}") from None


def parse(kind: type[RequestT], body: bytes) -> RequestT:
    try:
        return kind.model_validate(parse_json(body, "the body"))
    except pydantic.ValidationError as invalid:
        # Each member of a union has its own error, and the one that got furthest says most.
        error = max(invalid.errors(include_input=False), key=lambda each: len(each["loc"]))
    # The members of unions are in the path too, under the names of their types.
    steps = [str(step) for step in error["loc"]]
    param = ".".join(step for step in steps if "[" not in step and step not in ("str", "int"))
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = "this field is not supported"
    raise ApiError(f"{param or 'the body'}: {cause[0].lower()}{cause[1:]}", param=param or None)
