"""Hands one model's requests to threads, in groups.

Requests of one group run one after another, and those that arrive meanwhile form the next run. So a
request to an idle model waits for nothing, and batches grow by themselves under load.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

Values: TypeAlias = dict[str, Any]
# Gives the outputs for each request's inputs, or what went wrong with it.
Work: TypeAlias = Callable[[list[Values]], list[Values | Exception]]


@dataclass(eq=False)
class _Job:
    inputs: Values
    rows: int
    work: Work
    answer: asyncio.Future[Values]


class Queue:
    """For the event loop's thread alone."""

    def __init__(self, threads: int, max_rows: int, on_run: Callable[[int], None]) -> None:
        self.max_rows = max_rows
        self._threads = threads
        self._on_run = on_run
        self._pool = ThreadPoolExecutor(threads, "ringlet")
        self._waiting: dict[Hashable, list[_Job]] = {}  # The group that has waited longest first.
        self._running: set[Hashable] = set()

    async def run(self, group: Hashable, inputs: Values, rows: int, work: Work) -> Values:
        """A request that is cancelled while it waits is never run."""
        job = _Job(inputs, rows, work, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(group, []).append(job)
        self._start_runs()
        try:
            return await job.answer
        finally:
            if job in (jobs := self._waiting.get(group, [])):
                jobs.remove(job)
                if not jobs:
                    del self._waiting[group]

    def close(self) -> None:
        self._pool.shutdown()

    def _start_runs(self) -> None:
        for group in [each for each in self._waiting if each not in self._running]:
            if len(self._running) == self._threads:
                return
            waiting = self._waiting.pop(group)
            jobs = [waiting.pop(0)]
            rows = jobs[0].rows
            while waiting and (rows := rows + waiting[0].rows) <= self.max_rows:
                jobs.append(waiting.pop(0))
            if waiting:
                self._waiting[group] = waiting
            self._running.add(group)
            self._on_run(len(jobs))
            self._pool.submit(self._work, asyncio.get_running_loop(), group, jobs)

    def _work(self, loop: asyncio.AbstractEventLoop, group: Hashable, jobs: list[_Job]) -> None:
        try:
            results = jobs[0].work([job.inputs for job in jobs])
        except Exception as error:
            results = [error] * len(jobs)
        loop.call_soon_threadsafe(self._finish, group, jobs, results)

    def _finish(self, group: Hashable, jobs: list[_Job], results: list[Values | Exception]) -> None:
        self._running.remove(group)
        for job, result in zip(jobs, results, strict=True):
            if job.answer.cancelled():
                continue
            if isinstance(result, Exception):
                job.answer.set_exception(result)
            else:
                job.answer.set_result(result)
        self._start_runs()
