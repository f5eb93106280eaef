"""Which negatives do not count at each position of a batch."""

import threading

import numpy as np

from towerline import ragged
from towerline.features.batching.packing import Positions
from towerline.features.histories import Histories

SEEN_LOOKBACK = 2048
# From about this length on, slicing out each span is quicker than gathering all their events.
LONG_SPAN = 100


class NegativeMasks:
    """Masks accidental hits, and seen items where lists exclude those."""

    def __init__(
        self, histories: Histories, n_items: int, ordered: bool, exclude_seen: bool
    ) -> None:
        self._histories, self._ordered, self._exclude_seen = histories, ordered, exclude_seen
        # Each item's place among the negatives, or -1. It is as long as the catalogue, so it is
        # kept from batch to batch. The last entry is for the negatives' padding.
        self._column_of = np.full(n_items + 1, -1, np.int32)
        self._lock = threading.Lock()

    def of(self, positions: Positions, targets: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        """bool[rows, length, negatives], given the item that each position predicts."""
        width = len(negatives)
        with self._lock:
            try:
                self._column_of[negatives] = np.arange(width)
                if self._exclude_seen:
                    masked = self._seen(positions, width)
                else:
                    masked = np.zeros((targets.size, width), bool)
                columns = self._column_of.take(targets.ravel())
            finally:
                self._column_of[negatives] = -1
        hits = np.flatnonzero(columns >= 0)
        masked[hits, columns[hits]] = True
        return masked.reshape(*targets.shape, width)

    def _seen(self, positions: Positions, width: int) -> np.ndarray:
        """bool[positions, negatives]. A run's positions share all that was seen before it."""
        runs, events = positions.runs, positions.events.ravel()
        lengths = runs[1:] - runs[:-1]
        starts, stops = ragged.bounds(self._histories.offsets, positions.users.take(runs[:-1]))
        starts = np.maximum(starts, stops - SEEN_LOOKBACK)
        if not self._ordered:
            return self._among(starts, stops, width).repeat(lengths, axis=0)
        before = self._among(starts, events[runs[:-1]].clip(starts, stops), width)
        masked = before.repeat(lengths, axis=0)

        # Within a run, an event's item is seen at all later positions.
        columns = self._column_of.take(self._histories.items.take(events))
        counts = (events >= starts.repeat(lengths)) & (positions.users.ravel() >= 0)
        hits = np.flatnonzero(counts & (columns >= 0))
        ends = runs[1:].repeat(lengths)[hits]
        _, later = ragged.spans(hits + 1, ends)
        masked.ravel()[later * width + columns[hits].repeat(ends - hits - 1)] = True
        return masked

    def _among(self, starts: np.ndarray, stops: np.ndarray, width: int) -> np.ndarray:
        """bool[spans, negatives]: which negatives occur in each span of events."""
        items, offsets = self._histories.items, ragged.offsets_of(stops - starts)
        if offsets[-1] > LONG_SPAN * len(starts):
            bounds = zip(starts.tolist(), stops.tolist(), strict=True)
            had = np.concatenate([items[start:stop] for start, stop in bounds], dtype=np.intp)
        else:
            had = items.take(ragged.spans(starts, stops)[1])
        columns = self._column_of.take(had)
        hits = np.flatnonzero(columns >= 0)
        spans = ragged.row_of_each(np.searchsorted(hits, offsets))
        found = np.zeros((len(starts), width), bool)
        found.ravel()[spans * width + columns.take(hits)] = True
        return found
