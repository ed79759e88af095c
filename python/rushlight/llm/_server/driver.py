"""Steps the engine in a thread of its own, and hands the tokens to the event loop."""

import asyncio
import threading
from collections.abc import Sequence
from typing import NamedTuple

from .._completion import Completion, Token
from .._engine import Engine, FinishReason
from .errors import ApiError

# A stream that has fallen behind catches up by so many updates at a time, between others' turns.
_MOST_AT_ONCE = 64


class Update(NamedTuple):
    # The sequence's place in its request.
    choice: int
    tokens: list[Token]
    finish_reason: FinishReason | None


class Subscription:
    """The sequences of one request. They never wait for its client to read."""

    def __init__(self, completions: Sequence[Completion], is_streamed: bool) -> None:
        self._completions, self._is_streamed = completions, is_streamed
        # These two are the driver's.
        self._unfinished = dict(enumerate(completions))
        self._gathered: list[Update] = []
        # These three are the event loop's.
        self._ready: list[Update] = []
        self._error: Exception | None = None
        self._has_news = asyncio.Event()

    @property
    def unfinished_count(self) -> int:
        return len(self._unfinished)

    async def read(self) -> list[Update]:
        """Waits for the next updates of a stream, or else for all of them."""
        await self._has_news.wait()
        self._has_news.clear()
        if self._error:
            raise self._error
        count = _MOST_AT_ONCE if self._is_streamed else len(self._ready)
        ready, self._ready = self._ready[:count], self._ready[count:]
        if self._ready:
            asyncio.get_running_loop().call_soon(self._has_news.set)
        return ready

    def cancel(self) -> None:
        for completion in self._completions:
            completion.cancel()

    def gather(self) -> list[Update]:
        """What is worth waking the event loop for. Only the driver calls it."""
        for choice, completion in list(self._unfinished.items()):
            tokens, reason = completion.take(), completion.finish_reason
            if error := completion.error:
                raise error
            if reason:
                del self._unfinished[choice]
            if tokens or reason:
                self._gathered.append(Update(choice, tokens, reason))
        if self._unfinished and not self._is_streamed:
            return []
        gathered, self._gathered = self._gathered, []
        return gathered

    def receive(self, news: list[Update] | Exception) -> None:
        if isinstance(news, Exception):
            self._error = news
        else:
            self._ready += news
        self._has_news.set()


_News = list[tuple[Subscription, list[Update] | Exception]]


def _deliver(news: _News) -> None:
    for subscription, each in news:
        subscription.receive(each)


def make_farewell() -> ApiError:
    return ApiError("the server is shutting down", 503)


class Driver:
    """Make it and call it from the event loop."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self._live: set[Subscription] = set()
        self._has_work = threading.Event()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def count_sequences(self) -> int:
        """Those that run or wait."""
        return sum(each.unfinished_count for each in self._live.copy())

    def follow(self, subscription: Subscription) -> None:
        if self._is_stopped:
            subscription.receive(make_farewell())
            return
        self._live.add(subscription)
        self._has_work.set()

    def stop(self) -> None:
        """Waits for the step that is under way, and fails every request that is left."""
        self._is_stopped = True
        self._has_work.set()
        self._thread.join()
        _deliver([self._fail(each, make_farewell()) for each in self._live.copy()])

    def _run(self) -> None:
        while not self._is_stopped:
            self._has_work.clear()
            if not self._step() and not self._is_stopped:
                self._has_work.wait()

    def _step(self) -> bool:
        news: _News = []
        try:
            has_worked = self._engine.step()
        except Exception as error:
            news += [self._fail(each, error) for each in self._live.copy()]
            has_worked = False
        for each in self._live.copy():
            try:
                if updates := each.gather():
                    news.append((each, updates))
            except Exception as error:
                news.append(self._fail(each, error))
            if not each.unfinished_count:
                self._live.discard(each)
        # One call for all, as each waking of the loop takes a core from the model.
        if news:
            self._loop.call_soon_threadsafe(_deliver, news)
        return has_worked

    def _fail(self, subscription: Subscription, error: Exception) -> tuple[Subscription, Exception]:
        subscription.cancel()
        self._live.discard(subscription)
        return subscription, error
