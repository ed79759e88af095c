"""What each path does, and how many requests are let in."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from .._model import Model
from . import embeddings, preparing, protocol
from .driver import Driver, Subscription, make_farewell
from .errors import ApiError, explain, respond
from .guard import HEALTH_PATH
from .preparing import Plan
from .protocol import RequestT
from .replies import Reply, make_reply, spell_event
from .transport import EventStream, WhileConnected, read_body

_Result = TypeVar("_Result")


async def _refuse_path(scope: Scope, receive: Receive, send: Send) -> None:
    raise ApiError("there is no such path; the API is under /v1", 404)


async def _stream(subscription: Subscription, reply: Reply) -> AsyncIterator[bytes]:
    try:
        while reply.unfinished_count:
            yield reply.spell_events(await subscription.read())
    except Exception as error:
        yield spell_event(explain(error).to_json())


class Routes:
    def __init__(self, model: Model, name: str, max_queue: int) -> None:
        self._model, self.name, self._created = model, name, int(time.time())
        self._is_encoder = model.kind == "encoder"
        # It raises now what every request would.
        _ = model.tokenizer.backend, self._is_encoder and model.embedder
        # In sequences. A request that has none yet, or is for embeddings, counts as one.
        self._capacity = max_queue + (1 if self._is_encoder else model.engine.max_batch)
        self._reserved = 0
        self._driver: Driver | None = None
        self._is_stopped = False
        # With a thread for each request that is let in, a costly one holds up no other.
        self._helpers = ThreadPoolExecutor(self._capacity, "request")
        self._encoder = ThreadPoolExecutor(1, "encoder")
        routes = [
            Route(HEALTH_PATH, self._tell_health),
            Route("/status", self._tell_status),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._tell_model),
            Route("/v1/completions", self._complete, methods=["POST"]),
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/embeddings", self._embed, methods=["POST"]),
        ]
        self._router = Router(routes, redirect_slashes=False, default=_refuse_path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With an "app", Starlette raises its errors and does not answer them in its own shape.
        await self._router({**scope, "app": self}, receive, send)

    def start(self) -> None:
        self._driver = None if self._is_encoder else Driver(self._model.engine)

    def stop(self) -> None:
        self._is_stopped = True
        if self._driver:
            self._driver.stop()

    async def _tell_health(self, request: Request) -> Response:
        return respond({"status": "ok"})

    async def _tell_status(self, request: Request) -> Response:
        pages = 0 if self._is_encoder else self._model.engine.held_pages
        load = {"sequences": self._count_sequences(), "capacity": self._capacity}
        return respond(load | {"held_pages": pages, "context": self._model.context})

    async def _list_models(self, request: Request) -> Response:
        return respond({"object": "list", "data": [self._describe_model()]})

    async def _tell_model(self, request: Request) -> Response:
        self._check_name(request.path_params["name"])
        return respond(self._describe_model())

    def _describe_model(self) -> dict[str, Any]:
        return {"id": self.name, "object": "model", "created": self._created, "owned_by": "local"}

    def _check_name(self, name: str) -> None:
        own = PurePath(self.name)
        if name and name != self.name and PurePath(name).name not in (own.name, own.stem):
            raise ApiError(
                f"this server has only the model '{self.name}', which --name can rename",
                404,
                param="model",
                code="model_not_found",
            )

    def _count_sequences(self) -> int:
        return self._reserved + (self._driver.count_sequences() if self._driver else 0)

    @contextlib.contextmanager
    def _reserving(self, count: int) -> Iterator[None]:
        if self._is_stopped:
            raise make_farewell()
        if self._count_sequences() + count > self._capacity:
            raise ApiError("the queue is full; try again later", 429, code="queue_full")
        self._reserved += count
        try:
            yield
        finally:
            self._reserved -= count

    async def _run_aside(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._helpers, work, *arguments)

    async def _parse(self, kind: type[RequestT], body: bytes) -> RequestT:
        parsed: RequestT = await self._run_aside(protocol.parse, kind, body)
        self._check_name(parsed.model)
        return parsed

    async def _complete(self, request: Request) -> Response:
        body = await read_body(request)
        with self._reserving(1):
            parsed = await self._parse(protocol.CompletionRequest, body)
        return await self._generate(preparing.plan_completion, parsed, len(parsed.prompt))

    async def _chat(self, request: Request) -> Response:
        body = await read_body(request)
        with self._reserving(1):
            parsed = await self._parse(protocol.ChatRequest, body)
        return await self._generate(preparing.plan_chat, parsed, 1)

    async def _generate(
        self,
        make_plan: Callable[[Model, Any], Plan],
        request: protocol.GenerationRequest,
        prompt_count: int,
    ) -> Response:
        if not self._driver:
            raise ApiError(f"{self.name} is an encoder, which gives only embeddings")
        if (count := prompt_count * request.n) > self._capacity:
            raise ApiError(
                f"the request is for {count} sequences, but the queue holds {self._capacity}",
                param="n",
            )
        with self._reserving(count):
            plan = await self._run_aside(make_plan, self._model, request)
            completions = await self._run_aside(plan.submit, self._model)
        subscription = Subscription(completions, request.stream)
        self._driver.follow(subscription)
        reply = make_reply(self._model, self.name, plan, completions)

        async def answer() -> Response:
            if request.stream:
                return EventStream(_stream(subscription, reply))
            updates = await subscription.read()
            return await self._run_aside(lambda: respond(reply.spell_whole(updates)))

        return WhileConnected(answer, subscription.cancel)

    async def _embed(self, request: Request) -> Response:
        body = await read_body(request)
        with contextlib.ExitStack() as reservation:
            reservation.enter_context(self._reserving(1))
            parsed = await self._parse(protocol.EmbeddingRequest, body)
            inputs = await self._run_aside(embeddings.encode_inputs, self._model, parsed)

            async def answer() -> Response:
                spelled = await embeddings.embed(
                    self._model, self.name, parsed, inputs, self._encoder
                )
                return Response(spelled, media_type="application/json")

            return WhileConnected(answer, reservation.pop_all().close)
