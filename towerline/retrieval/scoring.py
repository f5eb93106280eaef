"""The final score: the towers' inner product, a trend term per item and a repeat term."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from towerline.features import Histories, Queries, ragged
from towerline.retrieval.signals import WITHIN_VISIT, item_signals, repeat_signals

if TYPE_CHECKING:
    from towerline.model import Recommender

TYPICAL_USERS = 1000
PAIRS_PER_BLOCK = 4096


class Terms(BaseModel, frozen=True):
    """The weights of the score's parts, fitted on validation events."""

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
    """The seconds ahead that lists are meant for, where events have timestamps."""
    personal_only: bool = False
    """Whether the towers say only how a user differs from the typical one. What everybody wants
    changes faster than they are trained, so with timestamps it is one signal of the trend term."""
    origin: str = "towers"
    """`fitted`, or the simpler ranking that did better on validation events."""


@dataclass(frozen=True)
class Scoring:
    """Terms, with the item statistics that they weigh as of `now`."""

    terms: Terms
    now: int
    signals: dict[str, np.ndarray]

    @classmethod
    def of(cls, terms: Terms, histories: Histories, n_items: int) -> Self:
        now = histories.now
        return cls(terms, now, item_signals(histories, n_items, now, terms.span))

    @property
    def tower_weight(self) -> float:
        return self.terms.towers

    @property
    def item_bias(self) -> np.ndarray:
        return self._trend()[:-1]

    @property
    def new_item_bias(self) -> float:
        return float(self._trend()[-1])

    @property
    def popularity(self) -> np.ndarray:
        """The order of lists for users of whom nothing is known."""
        return weigh(popular_weights(self.terms.span), self.signals)[:-1]

    @property
    def favour(self) -> np.ndarray:
        """What the towers give each item for a typical user, where that is taken out of theirs."""
        return self.signals.get("favour", np.zeros_like(self.signals["popular"]))

    def with_favour(self, favour: np.ndarray) -> Self:
        padded = np.append(favour, favour.mean()).astype(np.float32)
        return replace(self, signals=self.signals | {"favour": padded})

    def affinity(
        self, user_vectors: np.ndarray, item_vectors: np.ndarray, pairs: sparse.csr_matrix
    ) -> np.ndarray:
        """The towers' say on each (user, item) entry of `pairs`."""
        rows, items = ragged.row_of_each(pairs.indptr), pairs.indices
        products = np.empty(pairs.nnz, np.float32)
        for start in range(0, pairs.nnz, PAIRS_PER_BLOCK):
            part = slice(start, start + PAIRS_PER_BLOCK)
            products[part] = np.einsum(
                "ij,ij->i", user_vectors[rows[part]], item_vectors[items[part]]
            )
        return products - self.favour[items]

    def repeat_bonus(
        self,
        histories: Histories,
        user_vectors: np.ndarray,
        item_vectors: np.ndarray,
        is_fresh: np.ndarray | None = None,
    ) -> sparse.csr_matrix:
        """What to add to the score of each row's own items. `is_fresh` is a mask over the rows."""
        stored, fresh = self.terms.repeat, self.terms.fresh_repeat
        if is_fresh is None or not is_fresh.any():
            fresh = None
        names = {*stored, *(fresh or ())}
        own, signals = repeat_signals(
            histories, self.signals, self.now, self.terms.span, bool(names & WITHIN_VISIT)
        )
        if "affinity" in names:
            signals["affinity"] = self.affinity(user_vectors, item_vectors, own)
        own.data = weigh(stored, signals)
        if fresh is not None and is_fresh is not None:
            of_fresh_rows = is_fresh[ragged.row_of_each(own.indptr)]
            own.data[of_fresh_rows] = weigh(fresh, signals)[of_fresh_rows]
        return own

    def with_new_items(self, count: int) -> Self:
        signals = {
            name: np.pad(values, (0, count), "edge") for name, values in self.signals.items()
        }
        return replace(self, signals=signals)

    def _trend(self) -> np.ndarray:
        return weigh(self.terms.trend, self.signals) - self.tower_weight * self.favour

    def save(self, folder: Path | str) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        record = {"terms": self.terms.model_dump(), "now": self.now}
        (folder / "terms.json").write_text(json.dumps(record, indent=2))
        np.savez(folder / "signals.npz", allow_pickle=False, **self.signals)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        record = json.loads(Path(folder, "terms.json").read_text())
        with np.load(Path(folder, "signals.npz")) as signals:
            return cls(Terms(**record["terms"]), record["now"], dict(signals))


def scoring_for(
    recommender: "Recommender", terms: Terms, histories: Histories, item_vectors: np.ndarray
) -> Scoring:
    scoring = Scoring.of(terms, histories, len(item_vectors))
    if not terms.personal_only:
        return scoring
    return scoring.with_favour(item_vectors @ _typical_user(recommender, histories, terms))


def _typical_user(recommender: "Recommender", histories: Histories, terms: Terms) -> np.ndarray:
    """The mean query vector of a sample of users, the lately active ones counting most."""
    extractor = recommender.extractor
    users = np.flatnonzero(histories.lengths[: len(extractor.user_ids_)])
    if not len(users):
        return np.zeros(recommender.plan.architecture.dim, np.float32)
    latest = histories.times[histories.offsets[users + 1] - 1]
    odds = np.exp2(np.minimum(latest - histories.now, 0) / (terms.span or 1))
    drawn = np.random.default_rng(0).choice(users, TYPICAL_USERS, p=odds / odds.sum())
    sample = histories.take(drawn, last=recommender.plan.architecture.history_length + 1)
    # Items that came after the recommender was fitted are read as blanks.
    catalogue = np.arange(max(sample.items.max() + 1, len(extractor.item_ids_)))
    catalogue[len(extractor.item_ids_) :] = -1
    queries = Queries(drawn, extractor.user_features_.take(drawn), sample)
    return recommender.encode_users(queries, extractor.item_features_.take(catalogue)).mean(axis=0)


def popular_weights(span: int | None) -> dict[str, float]:
    return {"recent": 1.0, "popular": 0.001} if span else {"popular": 1.0}


def weigh(weights: dict[str, float], signals: dict[str, np.ndarray]) -> np.ndarray:
    total = np.zeros_like(next(iter(signals.values())))
    for name, values in signals.items():
        total += np.float32(weights.get(name, 0)) * values
    return total
