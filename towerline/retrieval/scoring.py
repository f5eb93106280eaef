"""The final score: the towers' inner product, a trend term per item and a repeat term."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from towerline.features import Histories
from towerline.retrieval.signals import item_signals, repeat_signals


class Terms(BaseModel, frozen=True):
    """The weights of the score's parts, fitted on validation events."""

    towers: float = 1.0
    trend: dict[str, float] = {}
    repeat: dict[str, float] = {}
    span: int | None = None
    """The seconds ahead that lists are meant for, where events have timestamps."""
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
        now = int(histories.times.max()) if len(histories.times) else 0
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

    def repeat_bonus(self, histories: Histories) -> sparse.csr_matrix:
        """What to add to the score of each row's own items."""
        own, signals = repeat_signals(histories, self.signals, self.now, self.terms.span)
        own.data = weigh(self.terms.repeat, signals)
        return own

    def with_new_items(self, count: int) -> Self:
        signals = {
            name: np.pad(values, (0, count), "edge") for name, values in self.signals.items()
        }
        return type(self)(self.terms, self.now, signals)

    def _trend(self) -> np.ndarray:
        return weigh(self.terms.trend, self.signals)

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


def popular_weights(span: int | None) -> dict[str, float]:
    return {"recent": 1.0, "popular": 0.001} if span else {"popular": 1.0}


def weigh(weights: dict[str, float], signals: dict[str, np.ndarray]) -> np.ndarray:
    total = np.zeros_like(next(iter(signals.values())))
    for name, values in signals.items():
        total += np.float32(weights.get(name, 0)) * values
    return total
