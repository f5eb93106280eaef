"""Score a model, the live model and the baselines on the test slice."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from towerline.config import Settings
from towerline.data import ITEM, TIME, EventLog
from towerline.errors import TowerlineError
from towerline.evaluation.asking import HoldoutQueries
from towerline.evaluation.baselines import baseline_lists, count_covisits
from towerline.evaluation.baskets import basket_figures
from towerline.evaluation.examples import ItemNames, item_examples, user_examples
from towerline.evaluation.holdout import PAST, ROW, Holdout, sample
from towerline.evaluation.intervals import difference, estimate
from towerline.evaluation.lift import personal_lifts
from towerline.evaluation.named_lists import list_figures
from towerline.evaluation.results import (
    COVERAGE,
    HEADLINE,
    HEADLINE_K,
    LIVE,
    MODEL,
    Comparison,
    ContextMetrics,
    Evaluation,
    Metrics,
    Stages,
)
from towerline.evaluation.slices import exposure, slice_metrics
from towerline.evaluation.stages import main_signals, source_recalls
from towerline.features import Histories
from towerline.features.surges import surging_items
from towerline.metrics import coverage, ranking_metrics, without
from towerline.questions import NEXT_VISIT, Question, main_question
from towerline.retrieval import Options, Retriever

logger = logging.getLogger(__name__)


# Each event is a query that reads its user's whole history, so a heavy user gives only a few.
_CONTEXT_EVENTS_A_USER = 50
_USERS_FOR_SOURCES = 2_000


def evaluate(
    retriever: Retriever,
    log: EventLog,
    settings: Settings,
    *,
    live: Retriever | None = None,
    new_since: int | None = None,
) -> Evaluation:
    """Ask about the test users of `log` what serving will be asked, over the whole catalogue.

    Neither retriever may have seen a test event. Users and items that they do not know stay in:
    such users get what serving would give them, and such items are misses. Test events that no list
    may hold are left out. The rules of `lists.default` hold for the live model and the baselines
    too. `new_since` is the time of the live version's newest event.
    """
    if log.has_test and any(model.has_seen_all_of(log) for model in (retriever, live) if model):
        raise TowerlineError(
            "this model has seen the test events, so its figures would be wrong: evaluate one that "
            "was trained and built on log.before_test(), and not refreshed"
        )
    options, seed = settings.evaluation, settings.seed
    past = Histories.from_log(log, log.user_ids, log.item_ids, PAST)
    everything, listable = Holdout.of(log, past, options.max_users, seed), _listable(retriever, log)
    holdouts = {
        question: each.scorable(retriever.seen == "exclude", listable)
        for question, each in everything.items()
    }
    holdout = holdouts.pop(main_question(log.split.sessions))
    found: dict[str, Any] = {
        "seen": retriever.seen,
        "input_events": log.count(),
        "items": int(retriever.in_catalogue.sum()),
        "split": log.split.model_dump(mode="json"),
        "index": retriever.index_report.model_dump(mode="json"),
        "test_users": holdout.test_users,
    }
    logger.info("scoring %d users against %d items", len(holdout.user_ids), found["items"])
    if holdout.user_ids.empty:
        return Evaluation(question=holdout.question, **found)

    ks = sorted({HEADLINE_K, *options.ks})
    models = {MODEL: retriever} | ({LIVE: live.with_rules_of(retriever)} if live else {})
    known = retriever.item_ids.get_indexer(holdout.item_ids) >= 0
    catalogue = np.flatnonzero(known & holdout.in_catalogue)
    # Counting baskets takes much memory, so it comes before the lists' tables are counted.
    baskets = everything[NEXT_VISIT].scorable(False, listable)
    found["together"] = basket_figures(retriever, baskets, past, seed)
    covisits = count_covisits(past, len(log.item_ids))

    def lists_for(asked: Holdout) -> dict[str, np.ndarray]:
        queries = HoldoutQueries(asked, log)
        lists = {name: queries.lists(model, ks[-1]) for name, model in models.items()}
        baselines = baseline_lists(asked, catalogue, ks[-1], covisits)
        return lists | {name: queries.under_rules(retriever, of) for name, of in baselines.items()}

    surging = np.zeros(len(log.item_ids), bool)
    if log.split.method == "time":
        span = max(int(holdout.test[TIME].max() - past.now), 1)
        surging = surging_items(past, holdout.histories(holdout.test), len(surging), span, 2)
    found["surging"] = log.item_ids[surging].tolist()

    def compared(asked: Holdout, lists: dict[str, np.ndarray]) -> Comparison:
        whole = _compare(asked.question, asked.relevant, lists, ks, found["items"])
        stages = _stages(HoldoutQueries(asked, log), retriever, lists[MODEL], ks, found["items"])
        whole = whole.model_copy(update={"stages": stages})
        if not surging.any():
            return whole
        steady = _compare(
            asked.question, *_without(surging, asked.relevant, lists), ks, found["items"]
        )
        return whole.model_copy(update={"steady": steady})

    lists = lists_for(holdout)
    tops = {name: listed[:, :HEADLINE_K] for name, listed in lists.items()}
    found |= dict(compared(holdout, lists))
    found["slices"] = slice_metrics(holdout, lists, ks[-1])
    found["exposure"] = {
        name: exposure(holdout, items)
        for name, items in ({"taken": holdout.relevant.indices} | tops).items()
    }
    for other in holdouts.values():
        if not other.user_ids.empty:
            found["other"] = compared(other, lists_for(other))
    if new_since is not None:
        found["lifts"] = personal_lifts(holdout, tops[MODEL], new_since)
    if log.schema.context:
        events = holdout.test.sample(frac=1, random_state=np.random.default_rng(seed))
        events = events.groupby(ROW).head(_CONTEXT_EVENTS_A_USER)[: options.max_users]
        found["context"] = _context_figures(HoldoutQueries(holdout, log), retriever, events, ks)
    if retriever.lists:
        unfiltered = everything[holdout.question].scorable(False, log.in_catalogue())
        queries = HoldoutQueries(unfiltered, log)
        found["lists"] = list_figures(retriever, queries, bool(options.examples), seed)
    if options.examples:
        names = ItemNames(retriever)
        found["user_examples"] = user_examples(holdout, lists[MODEL], names, options.examples, seed)
        found["item_examples"] = item_examples(holdout, retriever, names, options.examples, seed)
    return Evaluation(**found)


def _listable(retriever: Retriever, log: EventLog) -> np.ndarray:
    """For each of the log's items, whether the catalogue and the default filters let it through."""
    allowed = retriever.answerer.rule_book.rules(Options()).allowed
    if allowed is None:
        return log.in_catalogue()
    if not allowed.any():
        raise TowerlineError("lists.default: no item of the catalogue passes its filters")
    passes = np.append(allowed | ~retriever.in_catalogue, True)
    return log.in_catalogue() & passes[retriever.item_ids.get_indexer(log.item_ids)]


def _stages(
    queries: HoldoutQueries, retriever: Retriever, final: np.ndarray, ks: list[int], n_items: int
) -> Stages | None:
    holdout, terms = queries.holdout, retriever.terms
    if holdout.question not in terms.checks:
        return None
    if holdout.question not in terms.trees:
        return Stages(check=terms.checks[holdout.question])
    lists = {MODEL: final, "first": queries.lists(retriever.first_stage(), ks[-1])}
    compared = _compare(holdout.question, holdout.relevant, lists, ks, n_items)
    rows = sample(np.arange(len(final)), _USERS_FOR_SOURCES, seed=0)
    return Stages(
        check=terms.checks[holdout.question],
        first=compared.baselines["first"],
        gain=compared.differences["first"],
        sources=source_recalls(queries.proposals(retriever, rows), holdout.relevant[rows]),
        signals=main_signals(terms.trees[holdout.question]),
    )


def _without(
    items: np.ndarray, wanted: csr_array, lists: dict[str, np.ndarray]
) -> tuple[csr_array, dict[str, np.ndarray]]:
    """What is wanted and listed besides a mask of items, for the users who want anything else."""
    wanted = csr_array(wanted.multiply(~items) > 0)
    rows = np.flatnonzero(np.diff(wanted.indptr))
    left_out = csr_array(np.ones((len(rows), 1))) @ csr_array(items[None].astype(float))
    return wanted[rows], {name: without(listed[rows], left_out) for name, listed in lists.items()}


def _compare(
    question: Question, wanted: csr_array, lists: dict[str, np.ndarray], ks: list[int], n_items: int
) -> Comparison:
    if not wanted.shape[0]:
        return Comparison(question=question)
    values = {name: ranking_metrics(listed, wanted, ks) for name, listed in lists.items()}
    figures = {
        name: _means(values[name]) | {COVERAGE: coverage(listed[:, :HEADLINE_K], n_items)}
        for name, listed in lists.items()
    }
    return Comparison(
        question=question,
        users=wanted.shape[0],
        metrics=figures.pop(MODEL),
        live=figures.pop(LIVE, None),
        baselines=figures,
        intervals={
            name: {metric: estimate(by_user) for metric, by_user in values[name].items()}
            for name in lists
        },
        differences={
            name: difference(values[MODEL][HEADLINE], values[name][HEADLINE])
            for name in lists
            if name != MODEL
        },
    )


def _context_figures(
    queries: HoldoutQueries, retriever: Retriever, events: pd.DataFrame, ks: list[int]
) -> ContextMetrics:
    rows, count = events[ROW].to_numpy(), len(events)
    shape = count, len(queries.holdout.item_ids)
    wanted = csr_array((np.ones(count), (np.arange(count), events[ITEM])), shape=shape)

    def by_user(context: pd.DataFrame | None) -> dict[str, np.ndarray]:
        # One user's events are not independent, so intervals are taken over users.
        values = ranking_metrics(queries.lists(retriever, ks[-1], rows, context), wanted, ks)
        means = pd.DataFrame(values).groupby(rows).mean()
        return {metric: means[metric].to_numpy() for metric in values}

    without, given = by_user(None), by_user(events)
    return ContextMetrics(
        events=count,
        without=_means(without),
        given=_means(given),
        gain=difference(given[HEADLINE], without[HEADLINE]),
    )


def _means(values: dict[str, np.ndarray]) -> Metrics:
    return {metric: float(by_user.mean()) for metric, by_user in values.items()}
