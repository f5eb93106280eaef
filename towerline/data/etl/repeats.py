"""The repeat rate of a log, which decides whether lists may include seen items."""

import numpy as np

from towerline.dates import DAY
from towerline.robust import event_limit

_SAMPLED_EVENTS = 500_000
# A log has multi-visit users if those active for over a day account for this share of events.
_RETURNING_SHARE = 0.2


class RepeatCounter:
    """Consumes a snapshot's events in batches, sorted by user. Outlier users are excluded."""

    def __init__(self, users: int, events: int, timed: bool) -> None:
        self._events, self._items = np.zeros((2, users), np.int64)
        self._open_pairs = np.empty(0, np.int64)
        self._stride = -(-events // _SAMPLED_EVENTS) if timed else 0
        self._sample: list[np.ndarray] = []

    def add(self, users: np.ndarray, items: np.ndarray, times: np.ndarray) -> None:
        """Count each user's events and distinct items. A user may span several batches."""
        pairs = users.astype(np.int64) << 32 | items
        if self._stride:
            sampled = users % self._stride == 0
            self._sample.append(np.stack([pairs[sampled], times[sampled]]))
        pairs = np.sort(np.concatenate([self._open_pairs, pairs]))
        pairs = pairs[_run_starts(pairs)]
        present = slice(pairs[0] >> 32, users[-1] + 1)
        self._events[present] += np.bincount(users - present.start)
        self._items[present] = np.bincount((pairs >> 32) - present.start)
        self._open_pairs = pairs[pairs >> 32 == users[-1]]

    def share(self) -> float:
        """The share of events whose user had that item before."""
        inliers = self._inliers()
        return 1 - self._items[inliers].sum() / self._events[inliers].sum()

    def share_across_visits(self) -> float | None:
        """The share of repeats, counting one only after a day without the item, or once a week.

        Other repeats, such as reloads or the purchase after a view, are not counted as events. None
        without timestamps, or if few users have several visits.
        """
        if not self._sample:
            return None
        sample = np.concatenate(self._sample, axis=1)
        pairs, times = sample[:, self._inliers()[sample[0] >> 32]]
        if not len(pairs):
            return None
        starts = np.flatnonzero(_run_starts(pairs >> 32))
        stays = np.maximum.reduceat(times, starts) - np.minimum.reduceat(times, starts)
        if np.diff(starts, append=len(pairs))[stays >= DAY].sum() < _RETURNING_SHARE * len(pairs):
            return None
        order = np.lexsort([times, pairs])
        pairs, times = pairs[order], times[order]
        first = _run_starts(pairs)
        weeks = (times - times[first][np.cumsum(first) - 1]) // (7 * DAY)
        came_back = _run_starts(weeks) | (np.diff(times, prepend=0) >= DAY)
        return 1 - first.sum() / (first | came_back).sum()

    def _inliers(self) -> np.ndarray:
        return self._events <= event_limit(self._events)


def _run_starts(values: np.ndarray) -> np.ndarray:
    """Which values differ from the one before."""
    return np.concatenate([[True], values[1:] != values[:-1]])
