"""The ranker's inputs that come from counting: items' trends, and users' repeats."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from towerline import ragged
from towerline.errors import TowerlineError, hint
from towerline.features import Histories
from towerline.index.item_sets import ItemSets

Signals = dict[str, np.ndarray]

# Half-lives, as multiples of the prediction horizon, `span`.
TREND_HALF_LIVES = {"hot": 1 / 28, "trending": 1 / 7, "recent": 1 / 2, "seasonal": 2.0}
# Without timestamps, what is recent is what comes last in users' histories. These are in occasions.
ORDER_HALF_LIVES = {"last_had": 0.5, "late_had": 3.0}
REPEAT_HALF_LIVES = {"just_had": 1 / 14, "lately_had": 1.0, "often_had": 4.0}
# Keeps the logarithm of a decayed count finite, yet lets a single old event differ from none.
FLOOR = 0.1
# Groups of repeat signals that take a sort each, and are computed only where they are wanted.
BY_EVENT = frozenset(["was_last", "events_since", "in_last_events"])
BY_OCCASION = frozenset(
    ["occasions", "occasions_since", "on_last_occasions", "share_of_occasions", "share_since_first"]
)


@dataclass(frozen=True)
class _Visits:
    """Distinct (row, item, time) triples: ten of an item in one basket count once."""

    seen: ItemSets
    counts: np.ndarray  # [entries of `seen`]
    entry: np.ndarray  # [visits]
    times: np.ndarray  # [visits], ascending within an entry

    @classmethod
    def of(cls, histories: Histories, timed: bool) -> Self:
        pairs = histories.pairs
        order = np.argsort(pairs, kind="stable")
        pairs, times = pairs[order], histories.times[order]
        new_pair = ragged.changes(pairs)
        new_visit = new_pair | ragged.changes(times) | (not timed)
        entry = (np.cumsum(new_pair) - 1)[new_visit]
        seen = ItemSets.of_pairs(pairs[new_pair], len(histories))
        return cls(seen, np.bincount(entry), entry, times[new_visit])

    def decayed(self, now: int, half_life: float) -> np.ndarray:
        """Each entry's count, with exponential time decay."""
        return np.bincount(self.entry, np.exp2(np.minimum(self.times - now, 0) / half_life))

    def first_and_last(self) -> tuple[np.ndarray, np.ndarray]:
        edges = ragged.offsets_of(self.counts)
        return self.times[edges[:-1]], self.times[edges[1:] - 1]


def item_signals(histories: Histories, n_items: int, now: int, span: int | None) -> Signals:
    """Signals of each item, and in a last row those of an item with no events."""
    half_lives = {name: span * share for name, share in TREND_HALF_LIVES.items()} if span else {}
    by_order = {} if span else ORDER_HALF_LIVES
    totals = {name: np.zeros(n_items + 1) for name in ("visits", "users", *half_lives, *by_order)}
    first_seen = np.full(n_items + 1, now)
    for block in histories.blocks_without_outliers():
        visits = _Visits.of(block, bool(span))
        items = visits.seen.items
        totals["visits"] += np.bincount(items, visits.counts, n_items + 1)
        totals["users"] += np.bincount(items, minlength=n_items + 1)
        for name, half_life in half_lives.items():
            # Capped, so that a single user cannot make a trend.
            interest = np.minimum(visits.decayed(now, half_life), 1)
            totals[name] += np.bincount(items, interest, n_items + 1)
        if by_order:
            recency = _Visits.of(replace(block, times=-_occasions_ago(block, 1)), timed=True)
        for name, half_life in by_order.items():
            interest = np.minimum(recency.decayed(0, half_life), 1)
            totals[name] += np.bincount(items, interest, n_items + 1)
        np.minimum.at(first_seen, items, visits.first_and_last()[0])
    signals = {
        "popular": np.log(totals["users"] + FLOOR),
        "unseen": totals["users"] == 0,
        "repeated": np.log((totals["visits"] + 3) / (totals["users"] + 3)),
        **{name: np.log(totals[name] + FLOOR) for name in (*half_lives, *by_order)},
    }
    if span:
        signals["age"] = np.log((now - first_seen) / span + FLOOR)
    return {name: values.astype(np.float32) for name, values in signals.items()}


def repeat_signals(
    histories: Histories, of_items: Signals, now: int, span: int | None, wanted: frozenset[str]
) -> tuple[ItemSets, Signals]:
    """Each row's seen items, and signals that line up with them: the cheap ones and `wanted`."""
    visits = _Visits.of(histories, bool(span))
    seen, counts = visits.seen, visits.counts
    rows, items = seen.rows, np.minimum(seen.items, len(of_items["popular"]) - 1)
    distinct = seen.lengths
    user_repeats = np.log((np.bincount(rows, counts, len(histories)) + 3) / (distinct + 3))
    signals = {
        "had": np.ones(len(items)),
        "times_had": np.log(counts),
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
    if wanted & BY_OCCASION:
        signals |= _by_occasion(histories, max(span // 14, 1) if span else 1)
    if wanted & BY_EVENT:
        signals |= _by_event(histories)
    return seen, {name: values.astype(np.float32) for name, values in signals.items()}


def _by_event(histories: Histories) -> Signals:
    """Recency counted in events, which is what matters within a session."""
    ago = histories.offsets[histories.rows + 1] - 1 - np.arange(len(histories.items))
    visits = _Visits.of(replace(histories, times=-ago), timed=True)
    since = -visits.first_and_last()[1]
    return {
        "was_last": since == 0,
        "events_since": np.log1p(since),
        "in_last_events": np.log(visits.decayed(0, half_life=2) + FLOOR),
    }


def _by_occasion(histories: Histories, period: int) -> Signals:
    """Recency and frequency counted in occasions: the periods in which the user was active."""
    ago = _occasions_ago(histories, period)
    visits = _Visits.of(replace(histories, times=-ago), timed=True)
    occasions = ago[histories.offsets[visits.seen.rows]] + 1
    first, last = visits.first_and_last()
    return {
        "occasions": np.log(occasions),
        "occasions_since": np.log1p(-last),
        "on_last_occasions": np.log(visits.decayed(0, half_life=4) + FLOOR),
        "share_of_occasions": visits.counts / (occasions + 1),
        "share_since_first": np.log(visits.counts / (2 - first)),
    }


def _occasions_ago(histories: Histories, period: int) -> np.ndarray:
    """For each event, how many of its user's active periods came later."""
    rows = histories.rows
    occasion = np.cumsum(ragged.changes(histories.times // period) | ragged.changes(rows))
    return occasion[histories.offsets[rows + 1] - 1] - occasion


def require_signals(names: Iterable[str], signals: Signals) -> None:
    for name in set(names) - signals.keys():
        raise TowerlineError(f"terms: this model has no signal '{name}'; {hint(name, signals)}")
