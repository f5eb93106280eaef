"""What counting tells about an item, and about a user's own items, that the towers cannot hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from towerline.features import Histories, ragged

# Half-lives, as multiples of the span that the lists are meant for.
TREND_HALF_LIVES = {"hot": 1 / 28, "trending": 1 / 7, "recent": 1 / 2, "seasonal": 2.0}
REPEAT_HALF_LIVES = {"just_had": 1 / 14, "lately_had": 1.0, "often_had": 4.0}
# Keeps the logarithm of a decayed count finite, yet lets a single old event differ from none.
FLOOR = 0.1
WITHIN_VISIT = frozenset(["was_last", "events_since", "in_last_events"])


@dataclass(frozen=True)
class Visits:
    """Distinct (row, item, time) triples: ten of a thing in one basket are one visit to it."""

    pairs: sparse.csr_matrix  # [rows, items], the number of visits
    pair: np.ndarray  # [visits], a position in `pairs.data`
    times: np.ndarray  # [visits], ascending within a pair

    @classmethod
    def of(cls, histories: Histories, n_items: int, timed: bool) -> Self:
        keys = ragged.row_of_each(histories.offsets) * n_items + histories.items
        order = np.argsort(keys, kind="stable")
        keys, times = keys[order], histories.times[order]
        new_pair = np.diff(keys, prepend=-1) != 0
        new_visit = new_pair | (np.diff(times, prepend=0) != 0) | (not timed)
        pair = (np.cumsum(new_pair) - 1)[new_visit]
        rows, items = np.divmod(keys[new_pair], n_items)
        offsets = ragged.offsets_of(np.bincount(rows, minlength=len(histories)))
        counts = np.bincount(pair).astype(np.float32)
        pairs = sparse.csr_matrix((counts, items, offsets), shape=(len(histories), n_items))
        return cls(pairs, pair, times[new_visit])

    def decayed(self, now: int, half_life: float) -> np.ndarray:
        """Each pair's visits, each counting half as much per `half_life` of age."""
        return np.bincount(self.pair, np.exp2(-np.maximum(now - self.times, 0) / half_life))

    def first_and_last(self) -> tuple[np.ndarray, np.ndarray]:
        edges = ragged.offsets_of(self.pairs.data.astype(np.int64))
        return self.times[edges[:-1]], self.times[edges[1:] - 1]


def item_signals(
    histories: Histories, n_items: int, now: int, span: int | None
) -> dict[str, np.ndarray]:
    """Signals of each item, and in a last row those of an item that nobody has had."""
    half_lives = {name: span * share for name, share in TREND_HALF_LIVES.items()} if span else {}
    totals = {name: np.zeros(n_items + 1) for name in ("visits", "users", *half_lives)}
    born = np.full(n_items + 1, now)
    for block in histories.ordinary_blocks():
        visits = Visits.of(block, n_items, bool(span))
        items = visits.pairs.indices
        totals["visits"] += np.bincount(items, visits.pairs.data, n_items + 1)
        totals["users"] += np.bincount(items, minlength=n_items + 1)
        for name, half_life in half_lives.items():
            # Capped, so that one eager user cannot make a trend.
            interest = np.minimum(visits.decayed(now, half_life), 1)
            totals[name] += np.bincount(items, interest, n_items + 1)
        np.minimum.at(born, items, visits.first_and_last()[0])
    signals = {
        "popular": np.log(totals["users"] + FLOOR),
        "unseen": totals["users"] == 0,
        "repeated": np.log((totals["visits"] + 3) / (totals["users"] + 3)),
        **{name: np.log(totals[name] + FLOOR) for name in half_lives},
    }
    if span:
        signals["age"] = np.log((now - born) / span + FLOOR)
    return {name: values.astype(np.float32) for name, values in signals.items()}


def repeat_signals(
    histories: Histories,
    of_items: dict[str, np.ndarray],
    now: int,
    span: int | None,
    within_visit: bool = False,
) -> tuple[sparse.csr_matrix, dict[str, np.ndarray]]:
    """Each row's own items, and signals that line up with that matrix's entries."""
    new_item = len(of_items["popular"]) - 1
    n_items = max(new_item, int(histories.items.max(initial=0)) + 1)
    visits = Visits.of(histories, n_items, bool(span))
    pairs = visits.pairs
    rows, items = ragged.row_of_each(pairs.indptr), np.minimum(pairs.indices, new_item)
    distinct = np.diff(pairs.indptr)
    user_repeats = np.log((np.bincount(rows, pairs.data, len(histories)) + 3) / (distinct + 3))
    signals = {
        "had": np.ones(pairs.nnz),
        "times_had": np.log(pairs.data),
        "breadth": np.log(distinct[rows]),
        "user_repeats": user_repeats[rows],
        "item_repeats": of_items["repeated"][items],
        "item_popular": of_items["popular"][items],
    }
    if span:
        last = visits.first_and_last()[1]
        for name, share in REPEAT_HALF_LIVES.items():
            signals[name] = np.log(visits.decayed(now, span * share) + FLOOR)
        latest = histories.times[histories.offsets[rows + 1] - 1]
        signals["since_had"] = np.log(np.maximum(now - last, 0) / span + FLOOR)
        signals["before_last_visit"] = np.log(np.maximum(latest - last, 0) / span + FLOOR)
        signals["item_recent"] = of_items["recent"][items]
    if histories.times.any():
        signals |= _by_occasion(histories, n_items, max(span // 14, 1) if span else 1)
    if within_visit:
        signals |= _by_event(histories, n_items)
    return pairs, {name: values.astype(np.float32) for name, values in signals.items()}


def _by_event(histories: Histories, n_items: int) -> dict[str, np.ndarray]:
    """How many events ago each own item was had, which is what matters within a visit."""
    ago = histories.offsets[histories.rows + 1] - 1 - np.arange(len(histories.items))
    visits = Visits.of(replace(histories, times=-ago), n_items, timed=True)
    since = -visits.first_and_last()[1]
    return {
        "was_last": since == 0,
        "events_since": np.log1p(since),
        "in_last_events": np.log(visits.decayed(0, half_life=2) + FLOOR),
    }


def _by_occasion(histories: Histories, n_items: int, tick: int) -> dict[str, np.ndarray]:
    """The same by the user's own clock, which moves once for each `tick` that they were active."""
    rows = ragged.row_of_each(histories.offsets)
    begins = (np.diff(histories.times // tick, prepend=0) != 0) | (np.diff(rows, prepend=-1) != 0)
    occasion = np.cumsum(begins)
    ago = occasion[histories.offsets[rows + 1] - 1] - occasion
    visits = Visits.of(replace(histories, times=-ago), n_items, timed=True)
    occasions = np.bincount(rows, begins)[ragged.row_of_each(visits.pairs.indptr)]
    first, last = visits.first_and_last()
    return {
        "occasions": np.log(occasions),
        "occasions_since": np.log1p(-last),
        "on_last_occasions": np.log(visits.decayed(0, half_life=4) + FLOOR),
        "share_of_occasions": visits.pairs.data / (occasions + 1),
        "share_since_first": np.log(visits.pairs.data / (2 - first)),
    }
