"""What the trees read of each candidate. Training and serving both call `signals_of`."""

import numpy as np

from towerline.index.keys import NOTHING, keys_of, scores_of
from towerline.ranking.content import likeness
from towerline.ranking.pool import Pool
from towerline.ranking.signals import Signals

FIRST_SCORE, RANK = "first stage: score", "first stage: rank"
BELOW_BEST = "first stage: below the best"
_LAST_ITEMS = 10
_RANK_OF_REFERENCE = 50
_TREND_RATIOS = (
    ("hot", "recent"),
    ("trending", "seasonal"),
    ("recent", "popular"),
    ("last_had", "popular"),
    ("late_had", "popular"),
    ("last_had", "late_had"),
)


def signals_of(pool: Pool) -> Signals:
    """Arrays that line up with `pool.candidates`, named `group: signal`."""
    candidates, tables = pool.candidates, pool.sources.tables
    related = dict(
        zip(
            (
                "co-visits: beside the last item",
                "co-visits: after the last item",
                "co-visits: beside recent items",
                "co-visits: after recent items",
                "neighbours: of the history",
                "neighbours: of recent items",
            ),
            (*pool.covisits.at(candidates.pairs), *pool.neighbours.at(candidates.pairs)),
            strict=True,
        )
    )
    if len(tables.tokens.items):
        alike = likeness(tables.tokens, pool.by_content, candidates.rows, candidates.items)
        related["content: like the last item"], related["content: like recent items"] = alike
    shares = {f"{name}, of the best": _share(pool, values) for name, values in related.items()}
    return _by_vectors(pool) | related | shares | _of_items(pool) | _of_users(pool)


def _by_vectors(pool: Pool) -> Signals:
    """The vectors are on the grid, so these products are exact whatever the batch."""
    candidates, first_stage, histories = pool.candidates, pool.sources.first_stage, pool.histories
    rows, items, vectors = candidates.rows, candidates.items, pool.sources.item_vectors
    events = histories.offsets[1:, None] - 1 - np.arange(_LAST_ITEMS)
    last_items = histories.items[np.maximum(events, histories.offsets[:-1, None])]
    against = np.concatenate([pool.vectors[:, None], vectors[last_items]], axis=1)
    against[:, :, -1] = 0
    products = np.empty((1 + _LAST_ITEMS, len(items)), np.float32)
    edges = candidates.offsets.tolist()
    for row, start, stop in zip(against, edges, edges[1:], strict=False):
        products[:, start:stop] = row @ vectors.take(items[start:stop], axis=0).T

    bonus = np.append(pool.seen.bonus, np.float32(0))[pool.seen.find(rows, items)]
    score = products[0] + vectors[items, -1] + bonus
    affinity = products[0] / np.float32(first_stage.terms.towers or 1)
    keys, cosines = pool.first_keys, products[1:]
    reference = np.minimum((keys != NOTHING).sum(axis=1) - 1, _RANK_OF_REFERENCE)
    best, reference = scores_of(keys[:, 0]), scores_of(keys[np.arange(len(keys)), reference])
    wanted, rank = keys_of(items, score), np.empty(len(items), np.float32)
    for row, start, stop in zip(keys, edges, edges[1:], strict=False):
        rank[start:stop] = row.searchsorted(wanted[start:stop])
    return {
        FIRST_SCORE: score,
        BELOW_BEST: score - best[rows],
        "first stage: above the 50th": score - reference[rows],
        RANK: rank,
        "first stage: towers": affinity,
        "first stage: towers, above the mean user": affinity - first_stage.mean_affinity[items],
        "vectors: like the last item": cosines[0],
        "vectors: like any recent item": cosines.max(axis=0),
        "vectors: like recent items": cosines.sum(axis=0, dtype=float).astype(np.float32),
    }


def _of_items(pool: Pool) -> Signals:
    found = {
        name: values.take(pool.candidates.items)
        for name, values in pool.sources.first_stage.signals.items()
    }
    for over, under in _TREND_RATIOS:
        if over in found:
            found[f"{over} over {under}"] = found[over] - found[under]
    return {f"item: {name}": values for name, values in found.items()}


def _of_users(pool: Pool) -> Signals:
    first_stage, histories, candidates = pool.sources.first_stage, pool.histories, pool.candidates
    last, whole = histories.offsets[1:] - 1, pool.whole
    of_rows, found = {"items": pool.seen.lengths.astype(np.float32)}, {}
    if span := first_stage.terms.span:
        idle = np.maximum(first_stage.now - histories.times[last], 0)
        of_rows["time away"] = (idle / span).astype(np.float32)
    for name, values in pool.sources.tastes.items():
        usual = np.bincount(whole.rows, whole.weights[1] * values[whole.items]).astype(np.float32)
        of_rows[f"{name} of their items"] = usual
        of_rows[f"{name} of the last item"] = values[histories.items[last]]
        found[f"{name} above their items'"] = values[candidates.items] - usual[candidates.rows]
    found |= {name: values.repeat(candidates.lengths) for name, values in of_rows.items()}
    return {f"user: {name}": values for name, values in found.items()}


def _share(pool: Pool, values: np.ndarray) -> np.ndarray:
    lengths = pool.candidates.lengths
    best = np.maximum.reduceat(values, pool.candidates.offsets[:-1][lengths > 0])
    return values / (best + np.float32(1e-9)).repeat(lengths[lengths > 0])
