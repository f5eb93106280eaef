"""Dynamic batching of cheap queries, on the event loop."""

import asyncio
from collections import defaultdict

from towerline.retrieval import Query, Recommendations, Retriever
from towerline.serving.messages import Parameters

_Pending = list[tuple[Query, Parameters, asyncio.Future[Recommendations]]]


class Batcher:
    """Queries that arrive in one pass of the loop share one call, and none waits for company.

    Most of a single query's time is NumPy's overhead per call, which a batch pays once.
    """

    def __init__(self) -> None:
        self._pending: dict[tuple[Retriever, tuple], _Pending] = defaultdict(list)

    async def answer(
        self, retriever: Retriever, query: Query, options: Parameters
    ) -> Recommendations:
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._flush)
        alike = options.k, options.offset, options.fields, options.rules_key
        self._pending[retriever, alike].append((query, options, result := loop.create_future()))
        return await result

    def _flush(self) -> None:
        pending, self._pending = self._pending, defaultdict(list)
        for (retriever, _), batch in pending.items():
            if waiting := [each for each in batch if not each[-1].done()]:
                _answer(retriever, waiting)


def _answer(retriever: Retriever, batch: _Pending) -> None:
    queries, [options, *_], results = zip(*batch, strict=True)
    try:
        lists = retriever.answerer.recommend(queries, options.k, options)
    except Exception as error:
        if len(batch) == 1:
            results[0].set_exception(error)
            return
        # One caller's mistake must not fail the others.
        for each in batch:
            _answer(retriever, [each])
    else:
        for result, one in zip(results, lists, strict=True):
            result.set_result(one)
