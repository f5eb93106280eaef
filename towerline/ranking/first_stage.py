"""The first stage's ranker: the towers' inner product, plus a trend term and a repeat term."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from towerline.features import Histories, Queries
from towerline.index.exact import inner_products
from towerline.index.grid import Grid
from towerline.index.item_sets import ItemSets
from towerline.index.keys import NOTHING, keys_of, merged
from towerline.questions import NEXT_VISIT, Question
from towerline.ranking.candidates import Candidates, SeenItems
from towerline.ranking.check import RankerCheck
from towerline.ranking.signals import Signals, item_signals, repeat_signals, require_signals
from towerline.ranking.trees import Trees
from towerline.runtime import RuntimeModel

MEAN_AFFINITY = "mean_affinity"
_USERS_IN_MEAN = 1000
_NAMES_IN_FORMAT_1 = {"favour": MEAN_AFFINITY}


class Terms(BaseModel, frozen=True):
    """All that is fitted on validation events: the first stage's weights, the second's trees."""

    towers: float = 1.0
    trend: dict[str, float] = {}
    repeat: dict[str, float] = {}
    fresh_repeat: dict[str, float] | None = None
    """In place of `repeat` for a query with fresh events, which asks for the next event."""
    fresh_gap: int = 0
    """With timestamps, the seconds that are taken to pass between two fresh events."""
    cold_start: Literal["towers", "popularity"] = "towers"
    """What ranks for a user who has features or context, and no event."""
    span: int | None = None
    """The prediction horizon in seconds, where events have timestamps."""
    personal_only: bool = False
    """Whether the mean user's score is subtracted from the towers' and made a trend signal.
    Popularity drifts faster than towers are trained, so it gets a weight of its own."""
    origin: str = "towers"
    """`fitted`, or the simpler ranking that did better on validation events."""
    trees: dict[Question, Trees] = {}
    """For the questions whose check they passed."""
    checks: dict[Question, RankerCheck] = {}
    fresh_question: Question = NEXT_VISIT
    """What a query with fresh events asks."""


@dataclass(frozen=True)
class LinearRanker:
    """The weights, with the item signals that they apply to as of `now`.

    The towers' weight and the trend term are folded into the indexed vectors, so candidates come
    with both in their scores.
    """

    terms: Terms
    now: int
    signals: Signals

    @classmethod
    def of(cls, terms: Terms, histories: Histories, n_items: int) -> Self:
        now = histories.now
        return cls(terms, now, item_signals(histories, n_items, now, terms.span))

    def top_k(self, candidates: Iterable[Candidates], seen: SeenItems, k: int) -> np.ndarray:
        """Keys [queries, k] of the best candidates. No two sources may propose the same one."""
        best = np.full((len(seen), k), NOTHING)
        bonus = np.append(seen.bonus, np.float32(0)) if seen.bonus.any() else None
        for found in candidates:
            scores = found.scores
            if bonus is not None:
                scores = scores + bonus[seen.find(found.rows, found.items)]
            best = merged(best, found.rows, keys_of(found.items, scores))
        return best

    def seen_items(
        self,
        histories: Histories,
        user_vectors: np.ndarray,
        item_vectors: np.ndarray,
        is_fresh: np.ndarray | None = None,
    ) -> SeenItems:
        """Each row's items with their repeat term. `is_fresh` marks rows with fresh events."""
        stored, fresh = self.terms.repeat, self.terms.fresh_repeat
        if is_fresh is None or not is_fresh.any():
            fresh = None
        if not (names := frozenset([*stored, *(fresh or ())])):
            seen = ItemSets.of_pairs(np.unique(histories.pairs), len(histories))
            return SeenItems(seen.offsets, seen.items, np.zeros(len(seen.items), np.float32))
        seen, signals = repeat_signals(histories, self.signals, self.now, self.terms.span, names)
        if "affinity" in names:
            signals["affinity"] = self.affinity(user_vectors, item_vectors, seen.rows, seen.items)
        bonus = weigh(stored, signals)
        if fresh is not None and is_fresh is not None:
            bonus = np.where(is_fresh[seen.rows], weigh(fresh, signals), bonus)
        return SeenItems(seen.offsets, seen.items, bonus)

    def affinity(
        self,
        user_vectors: np.ndarray,
        item_vectors: np.ndarray,
        rows: np.ndarray,
        items: np.ndarray,
    ) -> np.ndarray:
        """The towers' score of each (row, item), less the mean user's."""
        return inner_products(user_vectors, item_vectors, rows, items) - self.mean_affinity[items]

    @property
    def item_bias(self) -> np.ndarray:
        """The trend term of each item."""
        return self._trend()[:-1]

    @property
    def new_item_bias(self) -> float:
        return float(self._trend()[-1])

    @cached_property
    def grid(self) -> Grid:
        return Grid.spanning(self.terms.towers, np.abs(self._trend()).max())

    @property
    def popularity(self) -> np.ndarray:
        """The scores of the fallback list, for users of whom nothing is known."""
        return weigh(popular_weights(self.terms.span), self.signals)[:-1]

    @property
    def unsold(self) -> np.ndarray:
        """bool[items]: those that nobody has had."""
        return self.signals["unseen"][:-1] > 0

    @cached_property
    def mean_affinity(self) -> np.ndarray:
        return self.signals.get(MEAN_AFFINITY, np.zeros_like(self.signals["popular"]))

    def with_mean_affinity(self, scores: np.ndarray) -> Self:
        padded = np.append(scores, scores.mean()).astype(np.float32)
        return replace(self, signals=self.signals | {MEAN_AFFINITY: padded})

    def with_new_items(self, count: int) -> Self:
        signals = {
            name: np.pad(values, (0, count), "edge") for name, values in self.signals.items()
        }
        return replace(self, signals=signals)

    def _trend(self) -> np.ndarray:
        return weigh(self.terms.trend, self.signals) - self.terms.towers * self.mean_affinity

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        record = {"terms": self.terms.model_dump(), "now": self.now}
        (folder / "terms.json").write_text(json.dumps(record))
        np.savez_compressed(folder / "signals.npz", allow_pickle=False, **self.signals)

    @classmethod
    def load(cls, folder: Path) -> Self:
        def renamed(values: dict) -> dict:
            return {_NAMES_IN_FORMAT_1.get(name, name): value for name, value in values.items()}

        record = json.loads((folder / "terms.json").read_text())
        terms = Terms(**record["terms"] | {"trend": renamed(record["terms"]["trend"])})
        with np.load(folder / "signals.npz") as signals:
            return cls(terms, record["now"], renamed(signals))


def ranker_for(
    model: RuntimeModel, terms: Terms, histories: Histories, item_vectors: np.ndarray
) -> LinearRanker:
    ranker = LinearRanker.of(terms, histories, len(item_vectors))
    if not terms.personal_only:
        return ranker
    return ranker.with_mean_affinity(item_vectors @ _mean_user(model, histories, terms.span))


def _mean_user(model: RuntimeModel, histories: Histories, span: int | None) -> np.ndarray:
    """The mean query vector of a sample of users, weighted by recency."""
    features, info = model.features.users, model.towers.info
    users = np.flatnonzero(histories.lengths[: len(features)])
    if not len(users):
        return np.zeros(info.dim, np.float32)
    latest = histories.times[histories.offsets[users + 1] - 1]
    odds = np.exp2(np.minimum(latest - histories.now, 0) / (span or 1))
    drawn = np.random.default_rng(0).choice(users, _USERS_IN_MEAN, p=odds / odds.sum())
    sample = histories.take(drawn, last=info.history_length + 1)
    return model.towers.encode_users(Queries(drawn, features.take(drawn), sample)).mean(axis=0)


def popular_weights(span: int | None) -> dict[str, float]:
    return {"recent": 1.0, "popular": 0.001} if span else {"popular": 1.0}


def weigh(weights: dict[str, float], signals: Signals) -> np.ndarray:
    require_signals(weights, signals)
    total = np.zeros_like(next(iter(signals.values())))
    for name, values in signals.items():
        if name in weights:
            total += np.float32(weights[name]) * values
    return total
