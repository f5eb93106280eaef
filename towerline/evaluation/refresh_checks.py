"""Checks of the refreshed model. It has seen every event, so none is left to test it on."""

import logging
from dataclasses import replace

import faiss
import numpy as np
from scipy import sparse

from towerline.config import Settings
from towerline.evaluation.intervals import difference
from towerline.metrics import ranking_metrics, without
from towerline.retrieval import Options, Retriever

logger = logging.getLogger(__name__)

_RECALL_SLACK = 0.05
_SAMPLED_USERS = 500
_LONGEST_LIST, _LONGEST_HISTORY = 100, 400
_STRANGER = ""  # No id is empty.


def fault_of(serving: Retriever, evaluated: Retriever, settings: Settings) -> str | None:
    """Why the refreshed model may not go live, if there is a reason."""
    return fault_of_vectors(serving, evaluated, settings) or fault_of_lists(
        serving, evaluated, settings.gate.floor
    )


def fault_of_vectors(serving: Retriever, evaluated: Retriever, settings: Settings) -> str | None:
    if not (np.isfinite(serving.item_vectors).all() and np.isfinite(serving.user_vectors).all()):
        return "The refreshed model has vectors that are not finite."
    recall = serving.index_report.recall
    expected = min(settings.index.recall, evaluated.index_report.recall)
    if recall < expected - _RECALL_SLACK:
        return f"The refreshed model's index has recall {recall:.2f}, against {expected:.2f}."
    overlap, least = list_overlap(serving, evaluated), settings.retraining.min_overlap
    logger.info("the refreshed and evaluated models' towers overlap by %.2f", overlap)
    if overlap < least:
        return (
            f"The refreshed model's lists overlap the evaluated model's by {overlap:.2f}, "
            f"and retraining.min_overlap is {least:g}."
        )
    return None


def fault_of_lists(serving: Retriever, evaluated: Retriever, floor: float) -> str | None:
    """The first stage's lists, on the events that only the refreshed model has seen.

    It should do far better on those than the evaluated model, so doing clearly worse is a fault.
    The trees are left out: to the refreshed ones those are own items, which they may never rank.
    So are the lists' rules, which are the same for both.
    """
    serving, evaluated = (model.first_stage().with_lists({}) for model in (serving, evaluated))
    users, had, newer = _newer_events(serving, evaluated)
    if len(users) < 2:
        return None
    for kind, asked in [("lists", users), ("fallback lists", [_STRANGER] * len(users))]:
        ours, theirs = (_ndcg(model, serving, asked, had, newer) for model in (serving, evaluated))
        figures = f"{ours.mean():.4f} against {theirs.mean():.4f}"
        logger.info("NDCG@100 of the refreshed and the evaluated model's %s: %s", kind, figures)
        if difference(ours, floor * theirs).high < 0:
            return (
                f"The refreshed model's {kind} fit the newest events far worse than the "
                f"evaluated model's, which never saw them (NDCG@100 {figures})."
            )
    return None


def _newer_events(
    serving: Retriever, evaluated: Retriever
) -> tuple[list[str], sparse.csr_matrix, sparse.csr_matrix]:
    """Users with events that `evaluated` lacks, and [users, items] counts of old and new ones."""
    codes = evaluated.user_ids.get_indexer(serving.user_ids)
    earlier = np.append(evaluated.histories.lengths, 0)[codes]
    users = np.flatnonzero(serving.histories.lengths > earlier)
    users = users[:: len(users) // _SAMPLED_USERS + 1]
    old, n_items = evaluated.histories.take(codes[users]), len(serving.item_ids)
    old = replace(old, items=serving.item_ids.get_indexer(evaluated.item_ids)[old.items])
    had = old.where(old.items >= 0).matrix(n_items)
    newer = serving.histories.take(users).matrix(n_items) - had
    return serving.user_ids[users].tolist(), had, newer


def _ndcg(
    model: Retriever,
    serving: Retriever,
    users: list[str],
    had: sparse.csr_matrix,
    newer: sparse.csr_matrix,
) -> np.ndarray:
    """Both models leave out what the evaluated one would, and so may list the newer events."""
    excludes = serving.seen == "exclude"
    depth = _LONGEST_LIST + excludes * _LONGEST_HISTORY
    lists = model.rank(users, depth, options=Options(seen="allow")).items
    lists = np.append(serving.item_ids.get_indexer(model.item_ids), -1)[lists]
    lists = without(lists, had) if excludes else lists
    return ranking_metrics(lists, newer, [_LONGEST_LIST])[f"ndcg@{_LONGEST_LIST}"]


def list_overlap(serving: Retriever, evaluated: Retriever) -> float:
    """How far the towers agree on the users and items that both know: 0 by chance, 1 fully.

    Trend and repeat terms are left out. They change fast in a healthy model, and would keep
    lists alike in a broken one.
    """
    items = evaluated.item_ids.intersection(serving.item_ids)
    users = evaluated.user_ids.intersection(serving.user_ids)
    users = users[:: len(users) // _SAMPLED_USERS + 1]
    if items.empty or users.empty:
        return 0.0
    k = min(_LONGEST_LIST, len(items) // 10)
    if k < 2:  # too few items to tell agreement from chance
        return 1.0
    ours, theirs = (
        faiss.knn(
            model.user_vectors[model.user_ids.get_indexer(users), :-1],
            model.item_vectors[model.item_ids.get_indexer(items), :-1],
            k,
            faiss.METRIC_INNER_PRODUCT,
        )[1]
        for model in (serving, evaluated)
    )
    shared = (ours[:, :, None] == theirs[:, None, :]).any(axis=2).mean()
    chance = k / len(items)
    return max(0.0, float(shared - chance) / (1 - chance))
