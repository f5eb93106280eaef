"""Picks the index that reaches the recall target with the least work, on real query vectors.

Work is counted, not timed, so that the same vectors give the same index on a busy machine.
"""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from towerline.config.retrieval import IndexSettings
from towerline.index.approximate import InvertedLists
from towerline.index.index import EXACT, Index, IndexReport, Measurement
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, items_of
from towerline.index.routing import project
from towerline.index.structures import FEWEST_ITEMS, structures
from towerline.index.work import CANDIDATE, MULTIPLY_ADD, scan_work

logger = logging.getLogger(__name__)

_SAMPLE = 1_000
# The second range is slow to measure. It is for crowds of items that codes cannot tell apart.
_CANDIDATES_PER_RESULT = 1.25 * 1.07 ** np.arange(34), np.array([16, 24, 32, 48, 64])


def tuned_index(
    vectors: np.ndarray,
    queries: np.ndarray,
    excluded: ItemSets,
    settings: IndexSettings,
    seed: int,
    allowed: np.ndarray | None = None,
) -> tuple[Index, IndexReport]:
    """An index of `vectors`, tuned for searches like those of `queries` and `excluded`.

    Recall is measured among the `allowed` items.
    """
    started = time.perf_counter()
    rng = np.random.default_rng(seed)
    sample = rng.permutation(len(queries))[: 2 * _SAMPLE]
    tuning, held_out = sample[: len(sample) // 2], sample[len(sample) // 2 :]
    exact, k = Index(vectors), min(settings.k, len(vectors))
    test = _RecallTest(exact, queries[held_out], excluded.take(held_out), k, allowed)
    options = [(vectors.size * MULTIPLY_ADD, exact, test.exact_result)]

    large = len(vectors) >= max(settings.exact_below, FEWEST_ITEMS)
    if large and settings.recall < 1 and len(tuning):
        wanted = items_of(exact.search(queries[tuning], k))
        for name, lists in structures(vectors, queries, queries[tuning], wanted, rng):
            for work, tuned in _settings_to_try(lists, queries[tuning], wanted, settings.recall):
                index = replace(exact, lists=tuned)
                result = test.measure(name, index)
                if result.recall >= settings.recall:
                    logger.info("index %s: %s", name, result.model_dump_json(exclude={"structure"}))
                    options.append((work, index, result))
                    break

    _, index, chosen = min(options, key=lambda option: option[0])
    logger.info("index of %d items: %s, recall %.3f", len(vectors), chosen.structure, chosen.recall)
    return index, IndexReport(
        **chosen.model_dump(),
        build_seconds=time.perf_counter() - started,
        tried=[result for *_, result in options],
    )


class _RecallTest:
    """Measures whole searches, exclusions included, on queries that no setting was chosen on."""

    def __init__(
        self,
        exact: Index,
        queries: np.ndarray,
        excluded: ItemSets,
        k: int,
        allowed: np.ndarray | None,
    ) -> None:
        self.queries, self.excluded, self.k, self.allowed = queries, excluded, k, allowed
        self.answers, speed = self._search(exact)
        self.exact_result = Measurement(structure=EXACT, k=k, recall=1, queries_per_second=speed)

    def measure(self, name: str, index: Index) -> Measurement:
        assert index.lists
        found, speed = self._search(index)
        # Both sides hold exact scores, so an item is right if it ranks with the last true one.
        right = (found <= self.answers[:, -1:]) & (found != NOTHING)
        return Measurement(
            structure=name,
            parameters={"probes": index.lists.probes, "candidates": index.lists.candidates},
            k=self.k,
            recall=right.sum() / max((self.answers != NOTHING).sum(), 1),
            queries_per_second=speed,
        )

    def _search(self, index: Index) -> tuple[np.ndarray, float]:
        started = time.perf_counter()
        keys = index.search(self.queries, self.k, self.excluded, self.allowed)
        return keys, len(keys) / (time.perf_counter() - started)


def _settings_to_try(
    lists: InvertedLists, queries: np.ndarray, wanted: np.ndarray, target: float
) -> Iterator[tuple[float, InvertedLists]]:
    """The cheapest settings that reach `target`, then those that miss ever fewer items."""
    for factors in _CANDIDATES_PER_RESULT:
        grid = _GridSearch(lists, queries, wanted, np.ceil(factors * lists.k).astype(int))
        for share_of_misses in (0.9, 0.75, 0.5, 0.25):
            if cheapest := grid.cheapest(1 - (1 - target) * share_of_misses):
                yield cheapest


class _GridSearch:
    """Recall and work by the number of probes and of candidates, measured as far as is needed."""

    def __init__(
        self, lists: InvertedLists, queries: np.ndarray, wanted: np.ndarray, depths: np.ndarray
    ) -> None:
        self.lists, self.queries, self.depths = lists, queries, depths
        self.wanted = ItemSets.of_lists(wanted)
        self.recalls: dict[int, np.ndarray] = {}
        index, router = lists.index, lists.router
        sizes = np.array([index.get_list_size(number) for number in range(index.nlist)])
        probed, _ = router.route(project(queries, router.projection), index.nlist // 2)
        self.scan_work = scan_work(router.centres, sizes[probed], index.M)

    def cheapest(self, target: float) -> tuple[float, InvertedLists] | None:
        best, least, probes = None, math.inf, 1
        while probes <= len(self.scan_work):
            work = self.scan_work[probes - 1] + self.depths * CANDIDATE
            if work[0] >= least:
                break
            enough = np.flatnonzero(self._recall(probes) >= target)
            if len(enough) and work[enough[0]] < least:
                least = work[enough[0]]
                best = replace(self.lists, probes=probes, candidates=int(self.depths[enough[0]]))
            reached = self._recall(probes)[-1]
            # Where four times the probes found nothing more, the codes are what limits recall.
            if any(4 * few <= probes and 0 < reached <= r[-1] for few, r in self.recalls.items()):
                break
            probes = math.ceil(
                probes * (2 if reached < 0.75 else 1.2 if reached < target - 0.02 else 1.1)
            )
        return (least, best) if best else None

    def _recall(self, probes: int) -> np.ndarray:
        """At each depth. Candidates come in order, so the deepest search answers for all."""
        if probes not in self.recalls:
            deepest = replace(self.lists, probes=probes, candidates=int(self.depths[-1]))
            found = self.wanted.contains(deepest.propose(self.queries)).sum(axis=0).cumsum()
            self.recalls[probes] = found[self.depths - 1] / len(self.wanted.items)
        return self.recalls[probes]
