"""Takes requests from any thread, and lets one thread at a time step them."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from ..._errors import Error
from .cache import Cache
from .checks import read_integer, read_source, read_tokens
from .chunking import Chunker, Cuts
from .jobs import GeneratingJob, Job, ScoringJob
from .pools import find_spare_memory
from .requests import Choice, FinishReason, Request, Source
from .runner import Logits, Runner
from .sampling import Chooser
from .scheduler import Scheduler


class Engine:
    # The most tokens that a sequence may hold: the least that the model and the cache allow.
    context: int
    vocabulary: int
    # The most sequences that run at once. Others wait.
    max_batch: int

    def __init__(
        self,
        runner: Runner,
        *,
        context: int | None = None,
        max_batch: int | None = None,
        cache_bytes: int | None = None,
        reuse_tokens: int | None = None,
    ) -> None:
        """`cache_bytes` bounds the pools, by default to half of the device's memory that is left.

        `reuse_tokens` bounds the prefixes that are kept after their requests have ended, though
        the longest prompt always fits. With 0, nothing is shared.
        """

        def read(name: str, value: int | None, default: int, least: int = 1) -> int:
            return default if value is None else read_integer(name, value, least)

        self._description = description = runner.description
        if description.kind == "encoder":
            raise Error("this model is an encoder, so it generates nothing", "usage")
        context = read("context", context, description.context)
        if context > description.context:
            raise Error(
                f"the model's context is at most {description.context} tokens, not {context}",
                "usage",
            )
        self.vocabulary = description.vocabulary
        self.max_batch = min(read("max_batch", max_batch, 16), description.largest_batch)
        self._chunker = Chunker(description, runner.takes_whole_prompts)
        self._cache = Cache(
            description,
            self._chunker.block_size,
            context,
            self.max_batch,
            read("cache_bytes", cache_bytes, find_spare_memory(runner.device) // 2),
            read("reuse_tokens", reuse_tokens, 2048, least=0),
            runner.device,
        )
        self.context = self._cache.context
        self._scheduler = Scheduler(runner, self._cache, self.max_batch)

        # No step holds it, so a thread whose choice is ready waits for none. It is reentrant, as
        # the garbage collector may cancel a generation anywhere.
        self._lock = threading.RLock()
        self._turn_ended = threading.Condition(self._lock)
        self._has_waiters = False
        # Stands for the call that is using the scheduler.
        self._holder: object = None

    @property
    def held_pages(self) -> int:
        """The number of pages that sequences are using, as of the last step."""
        return self._cache.held_pages

    def submit(self, request: Request) -> "Generation":
        """Queues a request, or raises an Error of the kind "usage". It never waits for a step."""
        prompt = read_tokens("the prompt", request.prompt, self.vocabulary, self.context)
        source = self._read_source(request.source)
        chooser = Chooser(request, prompt, self.vocabulary, self.context)
        job = GeneratingJob(prompt, Cuts(self._chunker, len(prompt)), *source, chooser)
        if not chooser.tokens_left:
            job.finish_reason = "length"
        return self._queue(job)

    def score(self, tokens: Sequence[int], source: Source | None = None) -> Logits:
        """The logits after each token, as [tokens, vocabulary]."""
        prompt = read_tokens("the prompt", tokens, self.vocabulary, self.context)
        cuts = Cuts(self._chunker, len(prompt))
        job = ScoringJob(prompt, cuts, *self._read_source(source), self.vocabulary)
        generation = self._queue(job)
        try:
            next(generation, None)
        finally:
            generation.cancel()
        return job.logits

    def step(self) -> bool:
        """Makes one call of the model. False if there was nothing to do."""
        return bool(self._take_turn(self._scheduler.step, None))

    def _read_source(self, source: Source | None) -> tuple[NDArray[Any] | None, int]:
        return read_source(source, self._description, self._cache.longest_source)

    def _queue(self, job: Job) -> "Generation":
        generation = Generation(self, job)
        if not job.finish_reason:
            self._scheduler.arrivals.append(job)
        return generation

    def _take_turn(self, work: Callable[[], object], job: Job | None, waits: bool = True) -> object:
        """Does the work once no other thread has the scheduler, unless the job has news by then."""
        call = object()
        try:
            with self._lock:
                while True:
                    if job and (job.choices or job.finish_reason):
                        return None
                    if self._holder is None:
                        break
                    if not waits:
                        return None
                    self._has_waiters = True
                    self._turn_ended.wait()
                self._holder = call
            return work()
        finally:
            if self._holder is call:
                with self._lock:
                    self._holder = None
                    if self._has_waiters:
                        self._has_waiters = False
                        self._turn_ended.notify_all()

    def _cancel(self, job: Job) -> None:
        """If a step is under way, the next one frees the pages."""
        job.is_cancelled = self._scheduler.has_cancellations = True
        self._take_turn(self._scheduler.drop_cancelled, None, waits=False)


class Generation:
    """A submitted request. Dropping the last reference to it cancels it.

    Iterating steps the engine whenever no choice is ready, and raises the `error` at the end.
    """

    def __init__(self, engine: Engine, job: Job) -> None:
        self._engine, self._job = engine, job
        self._is_cancelled = False
        self.usage = job.usage

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until it has ended and all its choices have been taken."""
        if self._is_cancelled:
            return "cancelled"
        reason = self._job.finish_reason
        return None if self._job.choices else reason

    @property
    def error(self) -> Exception | None:
        return self._job.error

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Choice:
        engine, job = self._engine, self._job
        while not (job.choices or job.finish_reason or self._is_cancelled):
            engine._take_turn(engine._scheduler.step, job)
        if self._is_cancelled:
            raise StopIteration
        if job.choices:
            return job.choices.popleft()
        if job.error:
            raise job.error
        raise StopIteration

    def take(self) -> list[Choice]:
        """The choices that are ready. It neither waits nor raises."""
        choices = self._job.choices
        return [] if self._is_cancelled else [choices.popleft() for _ in range(len(choices))]

    def cancel(self) -> None:
        """Ends it and frees its pages. It never waits for a step."""
        if self.finish_reason is None:
            self._is_cancelled = True
            self._engine._cancel(self._job)

    def __del__(self) -> None:
        self.cancel()
