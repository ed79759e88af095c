"""Spells the tokens of a request as OpenAI's replies, whole or in chunks."""

import secrets
import string
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from .._completion import Completion, Token
from .._model import Model
from .._text.streaming import StopStrings
from .driver import Update
from .errors import encode_json
from .preparing import Plan
from .protocol import CompletionRequest
from .tools import Call

Json = dict[str, Any]
# JSON has no infinity, and OpenAI gives this in its place.
_LEAST_LOGPROB = -9999.0


def _make_call_id() -> str:
    # Some templates refuse any other form when the call comes back.
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class Reply(ABC):
    _ID_PREFIX: str
    _WHOLE_OBJECT: str
    _CHUNK_OBJECT: str

    def __init__(
        self, model: Model, name: str, plan: Plan, completions: Sequence[Completion]
    ) -> None:
        self._model, self._plan, self._completions = model, plan, completions
        kind = self._CHUNK_OBJECT if plan.request.stream else self._WHOLE_OBJECT
        self._head = {"id": self._ID_PREFIX + secrets.token_hex(12), "object": kind}
        self._head |= {"model": name}
        self._created = int(time.time())
        self._end_tokens = (
            set() if plan.request.ignore_eos else model.list_end_tokens(plan.template)
        )
        self._token_count = 0
        self._started: set[int] = set()
        self.unfinished_count = len(completions)

    @abstractmethod
    def _spell_choice(self, update: Update, is_first: bool) -> Json:
        """All but its index and log-probabilities."""

    @abstractmethod
    def _spell_logprobs(self, choice: int, tokens: list[Token]) -> Json: ...

    def spell_whole(self, updates: list[Update]) -> Json:
        return self._wrap(self._spell_choices(updates), usage=self._spell_usage())

    def spell_events(self, updates: list[Update]) -> bytes:
        """Server-sent events. A client that has fallen behind gets several tokens in each."""
        chunks = [self._wrap([choice]) for choice in self._spell_choices(updates)]
        if self._plan.request.stream_options.include_usage:
            chunks = [chunk | {"usage": None} for chunk in chunks]
            if not self.unfinished_count:
                chunks.append(self._wrap([], usage=self._spell_usage()))
        end = b"" if self.unfinished_count else b"data: [DONE]\n\n"
        return b"".join(map(spell_event, chunks)) + end

    def _wrap(self, choices: list[Json], **others: Json) -> Json:
        return {**self._head, "created": self._created, "choices": choices, **others}

    def _spell_choices(self, updates: list[Update]) -> list[Json]:
        choices = []
        for update in _merge(updates):
            self._token_count += len(update.tokens)
            self.unfinished_count -= bool(update.finish_reason)
            fields = self._spell_choice(update, update.choice not in self._started)
            self._started.add(update.choice)
            logprobs = None
            if self._plan.options.get("logprobs") is not None:
                tokens = [token for token in update.tokens if token.id not in self._end_tokens]
                logprobs = self._spell_logprobs(update.choice, tokens)
            choices.append({"index": update.choice, **fields, "logprobs": logprobs})
        return choices

    def _spell_usage(self) -> Json:
        prompt_tokens = sum(map(len, self._plan.prompts))
        firsts = self._completions[:: self._plan.request.n]
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self._token_count,
            "total_tokens": prompt_tokens + self._token_count,
            "prompt_tokens_details": {
                "cached_tokens": sum(each.usage.cached_tokens for each in firsts)
            },
        }

    def _describe(self, token: int, logprob: float | None) -> Json:
        assert logprob is not None
        tokenizer = self._model.tokenizer
        # Decoders drop the space that starts a text, so the token is decoded after itself.
        text = tokenizer.decode([token, token])[len(tokenizer.decode([token])) :]
        data = text.encode()
        if "\ufffd" in tokenizer.decode([token]):
            data = self._model.get_grammars(self._plan.template).vocabulary.decode_bytes([token])
            text = data.decode(errors="backslashreplace")
        return {"token": text, "logprob": max(_LEAST_LOGPROB, logprob), "bytes": list(data)}


def spell_event(value: Json) -> bytes:
    return b"data: " + encode_json(value) + b"\n\n"


def _merge(updates: Iterable[Update]) -> list[Update]:
    """One for each sequence, in their order."""
    tokens: dict[int, list[Token]] = {}
    last = {}
    for update in updates:
        tokens.setdefault(update.choice, []).extend(update.tokens)
        last[update.choice] = update
    return [last[choice]._replace(tokens=tokens[choice]) for choice in sorted(last)]


class _CompletionReply(Reply):
    _ID_PREFIX, _WHOLE_OBJECT, _CHUNK_OBJECT = "cmpl-", "text_completion", "text_completion"

    def __init__(
        self, model: Model, name: str, plan: Plan, completions: Sequence[Completion]
    ) -> None:
        super().__init__(model, name, plan, completions)
        assert isinstance(plan.request, CompletionRequest)
        self._request = plan.request
        # Where each sequence's next token starts, counting its prompt.
        self._offsets: dict[int, int] = {}

    def _spell_prompt(self, choice: int) -> str:
        prompt = self._request.prompt[choice // self._request.n]
        return prompt if isinstance(prompt, str) else self._model.tokenizer.decode(prompt)

    def _spell_choice(self, update: Update, is_first: bool) -> Json:
        text = "".join(token.text for token in update.tokens)
        if is_first and self._request.echo:
            text = self._spell_prompt(update.choice) + text
        return {"text": text, "finish_reason": update.finish_reason}

    def _spell_logprobs(self, choice: int, tokens: list[Token]) -> Json:
        if choice not in self._offsets:
            self._offsets[choice] = len(self._spell_prompt(choice))
        spelled: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token in tokens:
            chosen = self._describe(token.id, token.logprob)
            likeliest = [*(self._describe(*each) for each in token.top_logprobs), chosen]
            spelled["tokens"].append(chosen["token"])
            spelled["token_logprobs"].append(chosen["logprob"])
            spelled["top_logprobs"].append({each["token"]: each["logprob"] for each in likeliest})
            spelled["text_offset"].append(self._offsets[choice])
            self._offsets[choice] += len(chosen["token"])
        return spelled


class _Turn:
    """Lets content pass, and holds back all that follows what may be the start of a call."""

    def __init__(self, trigger: str | None) -> None:
        """Without a trigger, it holds back everything."""
        self._cutter = StopStrings([trigger]) if trigger else None
        self.held = self._unsent = ""

    def add(self, text: str) -> str:
        self.held += text
        if not self._cutter or self._cutter.was_found:
            return ""
        self._unsent += self._cutter.add(text)
        # White space before a call is no content.
        content = self._unsent.rstrip()
        self._unsent, self.held = self._unsent[len(content) :], self.held[len(content) :]
        return content


class _ChatReply(Reply):
    _ID_PREFIX, _WHOLE_OBJECT = "chatcmpl-", "chat.completion"
    _CHUNK_OBJECT = "chat.completion.chunk"

    def __init__(
        self, model: Model, name: str, plan: Plan, completions: Sequence[Completion]
    ) -> None:
        super().__init__(model, name, plan, completions)
        self._turns = [_Turn(plan.reader.trigger) for _ in completions] if plan.reader else []

    def _spell_choice(self, update: Update, is_first: bool) -> Json:
        content = "".join(token.text for token in update.tokens)
        is_streamed = self._plan.request.stream
        reason: str | None = update.finish_reason
        calls: list[Call] = []
        if reader := self._plan.reader:
            turn = self._turns[update.choice]
            content = turn.add(content)
            if reason:
                rest, calls = reader.read(turn.held)
                content += rest
        message: Json = {"role": "assistant"} if is_first else {}
        message["content"] = content or (None if calls else "")
        if calls:
            reason = "tool_calls" if reason == "stop" else reason
            message["tool_calls"] = [
                ({"index": index} if is_streamed else {})
                | {"id": _make_call_id(), "type": "function", "function": call._asdict()}
                for index, call in enumerate(calls)
            ]
        return {"delta" if is_streamed else "message": message, "finish_reason": reason}

    def _spell_logprobs(self, choice: int, tokens: list[Token]) -> Json:
        content = [
            self._describe(token.id, token.logprob)
            | {"top_logprobs": [self._describe(*each) for each in token.top_logprobs]}
            for token in tokens
        ]
        return {"content": content, "refusal": None}


def make_reply(model: Model, name: str, plan: Plan, completions: Sequence[Completion]) -> Reply:
    kind = _CompletionReply if isinstance(plan.request, CompletionRequest) else _ChatReply
    return kind(model, name, plan, completions)
