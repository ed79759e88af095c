"""Decides which sequences go into each call of the model."""

import time
from collections import deque

from .cache import Cache
from .jobs import Job
from .requests import FinishReason
from .runner import Logits, Place, Runner

# While some sequences are decoding, about so many tokens of prompts run between their steps.
_PROMPT_TOKENS_PER_TURN = 128
# A sequence with so many choices that nobody has taken makes way for the others.
_MOST_UNREAD = 32


class Scheduler:
    """Only one thread at a time may use it, but any may report arrivals and cancellations.

    Jobs start in the order of their arrival, each once there are pages for the tokens that it has.
    When a running job needs a page and none is left, the youngest goes back to waiting. So the
    oldest always gets to its end. A job that starts again replays its prompt through `prefill` and
    its chosen tokens through `decode`, which gives the same bits as before.
    """

    def __init__(self, runner: Runner, cache: Cache, max_batch: int) -> None:
        self._runner, self._cache, self._max_batch = runner, cache, max_batch
        self.arrivals: deque[Job] = deque()
        self.has_cancellations = False
        # Both have the oldest first, and all that run are older than all that wait.
        self._running: list[Job] = []
        self._waiting: deque[Job] = deque()
        self._may_have_room = True
        self._prompt_tokens_this_turn = 0
        self._favours_oldest = False
        # A model's weights push Python out of the caches, so each line costs about a microsecond.
        # Unless jobs come or go, so many more steps just decode these places again.
        self._repeats = 0
        self._places: list[Place] = []

    def step(self) -> bool:
        """Makes one call of the model, if there is any work."""
        try:
            if not self._repeats or self.arrivals or self.has_cancellations:
                return self._plan_step()
            self._repeats -= 1
            self._run_batch(self._running.copy())
            return True
        except BaseException:
            # After Ctrl-C, nobody knows how much of a call has reached the pools.
            self._send_back(0)
            raise

    def _plan_step(self) -> bool:
        self.drop_cancelled()
        if self._waiting and self._may_have_room:
            self._admit()
        if not self._running:
            return False
        prefilling: list[Job] = []
        decoding: list[Job] = []
        for job in self._running:
            (prefilling if job.lease.start < job.cuts.end else decoding).append(job)
        is_awaited = [job for job in decoding if len(job.choices) < _MOST_UNREAD]
        # Only running to their end frees the pages of those that nobody reads.
        if not self._waiting and (is_awaited or prefilling):
            decoding = is_awaited
        has_spent_turn = self._prompt_tokens_this_turn >= _PROMPT_TOKENS_PER_TURN
        if decoding and (has_spent_turn or not prefilling):
            self._decode(decoding)
        else:
            self._prefill(prefilling, _PROMPT_TOKENS_PER_TURN if decoding else None)
        return True

    def drop_cancelled(self) -> None:
        self._repeats, self.has_cancellations = 0, False
        while self.arrivals:
            self._waiting.append(self.arrivals.popleft())
        for job in (*self._running, *self._waiting):
            if job.is_cancelled:
                self._finish(job, "cancelled")

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._max_batch:
            job = self._waiting[0]
            if lease := self._cache.open(job.source, job.source_length):
                job.lease = lease
                self._skip_ahead(job)
                # A page to spare for each of the others keeps this one from going straight back.
                if self._cache.grow(lease, len(job.tokens), headroom=len(self._running)):
                    self._running.append(self._waiting.popleft())
                    continue
                self._cache.close(lease)
            self._may_have_room = False
            return

    def _skip_ahead(self, job: Job) -> None:
        if not job.wants_all_logits:
            self._cache.skip_ahead(job.lease, job.tokens, job.cuts)
            if job.started_at is None:
                job.usage.cached_tokens = job.lease.start

    def _prepare(self, job: Job) -> bool:
        """Runs the encoder, unless it has already read this source. False if the job has ended."""
        if job.started_at is None:
            job.started_at = time.perf_counter()
        root = job.lease.path[0]
        if job.source is not None and not root.is_encoded:
            try:
                self._runner.encode(job.source, job.lease, self._cache.pools)
            except Exception as error:
                self._finish(job, "error", error)
                return False
            root.is_encoded = True
        return True

    def _prefill(self, jobs: list[Job], limit: int | None) -> None:
        # A short prompt does not wait for the whole of a long one, nor a long one for ever.
        self._favours_oldest = not self._favours_oldest
        shortest = min(jobs, key=lambda job: job.cuts.end - job.lease.start)
        job = jobs[0] if self._favours_oldest else shortest
        # Another may have written more of its prompt since its last turn.
        self._skip_ahead(job)
        lease = job.lease
        if lease.start == job.cuts.end or not self._prepare(job):
            return
        length = job.cuts.choose_piece(lease.start, limit)
        tokens = job.tokens[lease.start : lease.start + length]
        wanted = range(0 if job.wants_all_logits else length - 1, length)
        self._prompt_tokens_this_turn += length
        try:
            logits = self._runner.prefill(tokens, wanted, lease, self._cache.pools)
        except Exception as error:
            self._finish(job, "error", error)
            return
        lease.start += length
        self._cache.publish(lease, job.tokens, job.cuts)
        self._deliver(job, logits)

    def _decode(self, jobs: list[Job]) -> None:
        self._prompt_tokens_this_turn = 0
        batch: list[Job] = []
        for job in jobs:
            if not self._make_room(job):
                break
            if self._prepare(job):
                batch.append(job)
        for job in batch:
            if job.lease.start < job.alone_until:
                batch = [job]
                break
        if batch == self._running:
            self._repeats = min(map(self._count_repeats, batch), default=0)
        if batch:
            self._places = [job.lease for job in batch]
            self._run_batch(batch)

    def _count_repeats(self, job: Job) -> int:
        """The steps after this one in which it neither needs a page nor may have to make way."""
        page_size = self._runner.description.page_size
        return max(
            min(page_size - job.lease.start % page_size, _MOST_UNREAD - len(job.choices)) - 1, 0
        )

    def _run_batch(self, batch: list[Job]) -> None:
        tokens = [job.tokens[job.lease.start] for job in batch]
        try:
            logits = self._runner.decode(tokens, self._places, self._cache.pools)
        except Exception as error:
            self._find_culprit(batch, error)
            return
        for row, job in enumerate(batch):
            job.lease.start += 1
            self._deliver(job, logits[row : row + 1])

    def _make_room(self, job: Job) -> bool:
        """Gets a page for its next token. False if it has had to go back to waiting."""
        while job in self._running:
            if self._cache.grow(job.lease, job.lease.start + 1):
                return True
            self._send_back(len(self._running) - 1)
        return False

    def _find_culprit(self, batch: list[Job], error: Exception) -> None:
        """Makes each job of a batch that failed repeat its token alone."""
        self._repeats = 0
        if len(batch) == 1:
            self._finish(batch[0], "error", error)
            return
        for job in batch:
            job.alone_until = job.lease.start + 1
        # Pages can be written again, but recurrent state may have moved on.
        if self._cache.is_recurrent:
            self._send_back(self._running.index(batch[0]))

    def _deliver(self, job: Job, logits: Logits) -> None:
        try:
            reason = job.receive(logits)
        except Exception as error:
            self._finish(job, "error", error)
        else:
            if reason:
                self._finish(job, reason)

    def _send_back(self, first: int) -> None:
        """Makes the running jobs from that one on wait again."""
        while len(self._running) > first:
            job = self._running.pop()
            self._waiting.appendleft(job)
            self._cache.close(job.lease)
        self._may_have_room, self._repeats = True, 0

    def _finish(self, job: Job, reason: FinishReason, error: Exception | None = None) -> None:
        if job in self._running:
            self._running.remove(job)
            self._cache.close(job.lease)
        else:
            self._waiting.remove(job)
        self._may_have_room, self._repeats = True, 0
        if not (self._running or self._waiting or self.arrivals):
            self._cache.cool()
        job.error = error
        job.finish_reason = reason
