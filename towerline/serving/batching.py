"""Dynamic batching of cheap queries, on the event loop."""

import asyncio
from collections import defaultdict

from towerline.retrieval import Filter, Query, Recommendations, Retriever
from towerline.retrieval.rules import Seen

_Pending = list[tuple[Query, asyncio.Future[Recommendations]]]


class Batcher:
    """Queries that arrive in one pass of the loop share one call, and none waits for company.

    Most of a single query's time is NumPy's overhead per call, which a batch pays once.
    """

    def __init__(self) -> None:
        self._pending: dict[tuple[Retriever, int, Seen | None], _Pending] = defaultdict(list)

    async def answer(
        self, retriever: Retriever, query: Query, k: int, seen: Seen | None
    ) -> Recommendations:
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._flush)
        self._pending[retriever, k, seen].append((query, result := loop.create_future()))
        return await result

    def _flush(self) -> None:
        pending, self._pending = self._pending, defaultdict(list)
        for (retriever, k, seen), batch in pending.items():
            _answer(retriever, [pair for pair in batch if not pair[1].done()], k, Filter(seen=seen))


def _answer(retriever: Retriever, batch: _Pending, k: int, only: Filter) -> None:
    try:
        lists = retriever.answer([query for query, _ in batch], k, only)
    except Exception as error:
        if len(batch) == 1:
            batch[0][1].set_exception(error)
            return
        # One caller's mistake must not fail the others.
        for pair in batch:
            _answer(retriever, [pair], k, only)
    else:
        for (_, result), one in zip(batch, lists, strict=True):
            result.set_result(one)
