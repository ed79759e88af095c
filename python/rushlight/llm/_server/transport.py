"""Reads bodies and writes streams, within limits, for as long as the client is there."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .errors import ApiError

_MOST_BYTES = 4 << 20
_PATIENCE_SECONDS = 60


async def read_body(request: Request) -> bytes:
    # A web page can send the other types to any site without the browser asking that site first.
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/json":
        raise ApiError("the body's Content-Type must be application/json", 415)
    too_large = ApiError(f"the body has over {_MOST_BYTES} bytes", 413)
    if int(request.headers.get("content-length", 0)) > _MOST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > _MOST_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(f"the body takes over {_PATIENCE_SECONDS} s to arrive", 408) from None
    return bytes(body)


class WhileConnected(Response):
    """Makes and sends a response, but cancels that if the client leaves. The body has been read."""

    def __init__(self, make: Callable[[], Awaitable[Response]], close: Callable[[], None]) -> None:
        """`close` is called however it ends."""
        self._make, self._close = make, close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def answer() -> None:
            await (await self._make())(scope, receive, send)

        answering, leaving = asyncio.create_task(answer()), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            answering.cancel()
            leaving.cancel()
            self._close()


class EventStream(Response):
    def __init__(self, events: AsyncIterator[bytes]) -> None:
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        # If the client reads nothing for long, the stream is left unfinished, which closes it.
        with contextlib.suppress(TimeoutError):
            async for events in self._events:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await send({"type": "http.response.body", "body": events, "more_body": True})
            await send({"type": "http.response.body"})
