"""Checks of the refreshed model. It has seen every event, so none is left to test it on."""

import logging

import faiss
import numpy as np

from towerline.config import Settings
from towerline.retrieval import Retriever

logger = logging.getLogger(__name__)

_RECALL_SLACK = 0.05
_SAMPLED_USERS = 500
_LONGEST_LIST = 100


def fault_of(serving: Retriever, evaluated: Retriever, settings: Settings) -> str | None:
    """Why the refreshed model may not go live, if there is a reason."""
    if not (np.isfinite(serving.item_vectors).all() and np.isfinite(serving.user_vectors).all()):
        return "The refreshed model has vectors that are not finite."
    recall = serving.index_report.recall
    expected = min(settings.index.recall, evaluated.index_report.recall)
    if recall < expected - _RECALL_SLACK:
        return f"The refreshed model's index has recall {recall:.2f}, against {expected:.2f}."
    overlap, least = list_overlap(serving, evaluated), settings.retraining.min_overlap
    logger.info("the refreshed and evaluated models' lists overlap by %.2f", overlap)
    if overlap < least:
        return (
            f"The refreshed model's lists overlap the evaluated model's by {overlap:.2f}, "
            f"and retraining.min_overlap is {least:g}."
        )
    return None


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
