"""Threads for the requests that take too long for the event loop."""

import asyncio
from collections.abc import Callable, Sequence

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from towerline.serving.messages import MOST_INSTANCES

MOST_WAITING = 5 * MOST_INSTANCES
# More threads would only fight the event loop for the interpreter, and `/health` would time out.
_THREADS = 4
_CALLER_LEFT = 499


class Workers:
    def __init__(self) -> None:
        self._turns, self._waiting = asyncio.Semaphore(_THREADS), 0

    async def run[Answer](
        self, jobs: Sequence[Callable[[], list[Answer]]], queries: int, request: Request
    ) -> list[Answer]:
        """The answers of `jobs`, which hold this many `queries`. Each job queues for its turn."""
        if self._waiting + queries > MOST_WAITING:
            raise HTTPException(503, "the server is overloaded", {"Retry-After": "1"})
        self._waiting += queries
        try:
            answers = []
            for job in jobs:
                async with self._turns:
                    if await request.is_disconnected():
                        raise HTTPException(_CALLER_LEFT, "the caller has hung up")
                    answers += await run_in_threadpool(job)
            return answers
        finally:
            self._waiting -= queries
