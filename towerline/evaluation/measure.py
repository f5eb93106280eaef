"""Score a model, the live model and the baselines on the test slice."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from towerline.config import Settings
from towerline.data import ITEM, EventLog
from towerline.evaluation.baselines import baseline_lists
from towerline.evaluation.examples import ItemNames, item_examples, user_examples
from towerline.evaluation.holdout import ROW, Holdout, sample
from towerline.evaluation.intervals import difference, estimate
from towerline.evaluation.results import (
    COVERAGE,
    HEADLINE,
    HEADLINE_K,
    LIVE,
    MODEL,
    ContextFigures,
    Evaluation,
    Figures,
)
from towerline.evaluation.slices import exposure, slice_figures
from towerline.metrics import coverage, ranking_metrics
from towerline.retrieval import Retriever

logger = logging.getLogger(__name__)


def evaluate(
    retriever: Retriever, log: EventLog, settings: Settings, *, live: Retriever | None = None
) -> Evaluation:
    """Rank the whole catalogue for the test users of `log`.

    Both retrievers must have been built on `log.before_test()`. Users and items that they do not
    know stay in: such users get what serving would give them, and such items are misses.
    """
    options, seed = settings.evaluation, settings.seed
    holdout = Holdout.of(log, retriever.seen == "exclude", options.max_users, seed)
    found: dict[str, Any] = {
        "seen": retriever.seen,
        "input_events": log.count(),
        "items": len(retriever.item_ids),
        "split": log.split.model_dump(mode="json"),
        "index": retriever.index_report.model_dump(mode="json"),
        "test_users": holdout.test_users,
        "users": len(holdout.user_ids),
    }
    logger.info("scoring %d users against %d items", found["users"], found["items"])
    if not found["users"]:
        return Evaluation(**found)

    ks = sorted({HEADLINE_K, *options.ks})
    queries = _Queries(holdout, log)
    lists = {MODEL: queries.lists(retriever, ks[-1])}
    if live:
        lists[LIVE] = queries.lists(live, ks[-1])
    catalogue = np.flatnonzero(retriever.item_ids.get_indexer(holdout.item_ids) >= 0)
    lists |= baseline_lists(holdout, catalogue, ks[-1])

    found |= _compare(holdout, lists, ks, found["items"])
    if log.schema.context:
        events = sample(np.arange(len(holdout.test)), options.max_users, seed)
        found["context"] = _context_figures(queries, retriever, holdout.test.iloc[events], ks)
    if options.examples:
        names = ItemNames(retriever)
        found["user_examples"] = user_examples(holdout, lists[MODEL], names, options.examples, seed)
        found["item_examples"] = item_examples(holdout, retriever, names, options.examples, seed)
    return Evaluation(**found)


class _Queries:
    """Asks a retriever about the holdout's users, and answers in the holdout's item codes."""

    def __init__(self, holdout: Holdout, log: EventLog) -> None:
        self.holdout = holdout
        self._features = None
        if log.schema.user_features:
            self._features = log.users().iloc[log.user_ids.get_indexer(holdout.user_ids)]

    def lists(
        self,
        retriever: Retriever,
        k: int,
        rows: np.ndarray | slice = slice(None),
        context: pd.DataFrame | None = None,
    ) -> np.ndarray:
        features = None if self._features is None else self._features.iloc[rows]
        ranking = retriever.rank(self.holdout.user_ids[rows], k, context=context, features=features)
        return np.append(self.holdout.item_ids.get_indexer(retriever.item_ids), -1)[ranking.items]


def _compare(
    holdout: Holdout, lists: dict[str, np.ndarray], ks: list[int], n_items: int
) -> dict[str, Any]:
    values = {name: ranking_metrics(listed, holdout.wanted, ks) for name, listed in lists.items()}
    tops = {name: listed[:, :HEADLINE_K] for name, listed in lists.items()}
    figures = {
        name: _means(values[name]) | {COVERAGE: coverage(tops[name], n_items)} for name in lists
    }
    return {
        "metrics": figures.pop(MODEL),
        "live": figures.pop(LIVE, None),
        "baselines": figures,
        "intervals": {
            name: {metric: estimate(by_user) for metric, by_user in values[name].items()}
            for name in lists
        },
        "differences": {
            name: difference(values[MODEL][HEADLINE], values[name][HEADLINE])
            for name in lists
            if name != MODEL
        },
        "slices": slice_figures(holdout, lists, ks[-1]),
        "exposure": {
            name: exposure(holdout, items)
            for name, items in ({"taken": holdout.wanted.indices} | tops).items()
        },
    }


def _context_figures(
    queries: _Queries, retriever: Retriever, events: pd.DataFrame, ks: list[int]
) -> ContextFigures:
    rows, count = events[ROW].to_numpy(), len(events)
    shape = count, len(queries.holdout.item_ids)
    wanted = csr_array((np.ones(count), (np.arange(count), events[ITEM])), shape=shape)

    def by_user(context: pd.DataFrame | None) -> dict[str, np.ndarray]:
        # One user's events are not independent, so intervals are taken over users.
        values = ranking_metrics(queries.lists(retriever, ks[-1], rows, context), wanted, ks)
        means = pd.DataFrame(values).groupby(rows).mean()
        return {metric: means[metric].to_numpy() for metric in values}

    without, given = by_user(None), by_user(events)
    return ContextFigures(
        events=count,
        without=_means(without),
        given=_means(given),
        gain=difference(given[HEADLINE], without[HEADLINE]),
    )


def _means(values: dict[str, np.ndarray]) -> Figures:
    return {metric: float(by_user.mean()) for metric, by_user in values.items()}
