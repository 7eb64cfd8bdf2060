"""Runs a language model's completions on its own thread, in one batch that they join and leave.

Each turn reads one chunk of one prompt, and then advances every running completion by a token. A
prompt is read in a stream of its own, which starts empty, so nothing passes between requests.
"""

import asyncio
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from ringlet._language.batch import Batch
from ringlet._language.completion import Completion
from ringlet._language.decoder import Context, Decoder
from ringlet._values import Array
from ringlet.serve._metrics import Metrics

# A completion's number within its request, its new text, and why it ended, if it has.
Piece: TypeAlias = tuple[int, str, str | None]


@dataclass(eq=False)
class Job:
    number: int
    completion: Completion
    pieces: asyncio.Queue[Piece | Exception]
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    is_over: bool = False

    def cancel(self) -> None:
        self.is_over = True


@dataclass(eq=False)
class _Running:
    batch: Batch
    jobs: list[Job] = field(default_factory=list)  # One for each row.


class Scheduler:
    def __init__(self, name: str, decoder: Decoder, max_batch: int, metrics: Metrics) -> None:
        self._decoder, self._max_batch = decoder, max_batch
        self._sizes = metrics.batch.labels(name)
        self._read = metrics.tokens.labels(name, "prompt")
        self._written = metrics.tokens.labels(name, "completion")

        self._arrival = threading.Condition()  # Guards these three.
        self._waiting: list[Job] = []
        self._is_closed = False
        self._thread: threading.Thread | None = None
        # The rest are the thread's own.
        self._reading: deque[tuple[Job, Context]] = deque()
        self._running: list[_Running] = []  # Just one, if the model allows it.
        self._outbox: list[tuple[Job, Piece | Exception]] = []

    def __len__(self) -> int:
        """How many completions have a cache."""
        return len(self._reading) + sum(len(each.jobs) for each in tuple(self._running))

    def submit(self, job: Job) -> None:
        with self._arrival:
            self._waiting = [each for each in self._waiting if not each.is_over] + [job]
            self._arrival.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def close(self) -> None:
        with self._arrival:
            self._is_closed = True
            self._arrival.notify()
        if self._thread:
            self._thread.join()

    def _work(self) -> None:
        while self._admit():
            self._regroup(self._read_chunk())
            self._deliver()
            self._step_all()
            self._deliver()

    def _admit(self) -> bool:
        with self._arrival:
            self._arrival.wait_for(lambda: self._is_closed or self._waiting or len(self))
            leaving = sum(job.is_over for each in self._running for job in each.jobs)
            while self._waiting and len(self) - leaving < self._max_batch:
                if not (job := self._waiting.pop(0)).is_over:
                    self._start_reading(job)
            return not self._is_closed

    def _start_reading(self, job: Job) -> None:
        try:
            self._reading.append((job, Context(self._decoder)))
        except Exception as error:
            self._fail([job], error)

    def _read_chunk(self) -> _Running | None:
        """Prompts take turns. Give the one that has now been read, if its completion goes on."""
        self._reading = deque(pair for pair in self._reading if not pair[0].is_over)
        if not self._reading:
            return None
        job, context = self._reading[0]
        text, before = job.completion.prompt + job.completion.tokens, len(context.tokens)
        try:
            logits = context.read_chunk(text)
            self._read.inc(len(context.tokens) - before)
            if logits is None:
                self._reading.rotate(-1)
                return None
            self._advance(job, logits)
        except Exception as error:
            self._fail([job], error)
        self._reading.popleft()
        batch = Batch(self._decoder, context.stream, [len(text)])
        return None if job.is_over else _Running(batch, [job])

    def _regroup(self, joiner: _Running | None) -> None:
        for each in self._running:
            if self._select(each, joiner if self._decoder.can_batch else None):
                joiner = None
        self._running = [each for each in [*self._running, joiner] if each and each.jobs]

    def _select(self, running: _Running, joiner: _Running | None) -> bool:
        """Drop the rows that are over, and say whether the joiner has been taken."""
        jobs = running.jobs + (joiner.jobs if joiner else [])
        kept = [row for row, job in enumerate(jobs) if not job.is_over]
        if not kept or kept[0] >= len(running.jobs):
            running.jobs = []
            return False
        # The last rows fill the gaps, so that all the others stay where they are.
        fillers = [row for row in kept if row >= len(kept)]
        rows = [row if row in kept else fillers.pop() for row in range(len(kept))]
        if joiner or len(kept) < len(jobs):
            try:
                running.batch.select(rows, joiner.batch if joiner else None)
            except Exception as error:
                self._fail(jobs, error)
                rows = []
            running.jobs = [jobs[row] for row in rows]
        return joiner is not None

    def _step_all(self) -> None:
        self._running = [part for each in self._running for part in self._step(each)]

    def _step(self, running: _Running) -> list[_Running]:
        """If a step fails, each row goes on alone, so that only those at fault fail."""
        if running.batch.lengths == [self._decoder.rotation_switch]:  # Such a model takes turns.
            self._start_reading(running.jobs[0])
            return []
        try:
            logits = running.batch.step([job.completion.tokens[-1] for job in running.jobs])
        except Exception as error:
            return self._split(running, error)
        self._sizes.observe(len(running.jobs))
        for job, scores in zip(running.jobs, logits, strict=True):
            self._advance(job, scores)
        return [running]

    def _split(self, running: _Running, error: Exception) -> list[_Running]:
        if len(running.jobs) > 1:
            try:
                return [_Running(running.batch.alone(i), [x]) for i, x in enumerate(running.jobs)]
            except Exception as another:
                error = another
        self._fail(running.jobs, error)
        return []

    def _advance(self, job: Job, logits: Array) -> None:
        try:
            text = job.completion.advance(logits)
        except Exception as error:
            return self._fail([job], error)
        self._written.inc()
        if job.completion.finish_reason:
            job.is_over = True
        if text or job.is_over:
            self._outbox.append((job, (job.number, text, job.completion.finish_reason)))

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            if not job.is_over:
                job.is_over = True
                self._outbox.append((job, error))

    def _deliver(self) -> None:
        def put_all(outbox: list[tuple[Job, Piece | Exception]]) -> None:
            for job, piece in outbox:
                job.pieces.put_nowait(piece)

        for loop in {job.loop for job, _ in self._outbox}:
            with suppress(RuntimeError):  # The loop has closed, and its requests with it.
                loop.call_soon_threadsafe(put_all, [x for x in self._outbox if x[0].loop is loop])
        self._outbox = []
