"""Histories as the padded arrays that the query tower reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from towerline.features.histories import Histories

GAP_BUCKETS = 32
_SHORTEST_ROW = 8


@dataclass(frozen=True)
class QueryBatch:
    """One history to a row, padded on the left. The query's vector is the last position's."""

    rows: np.ndarray  # [queries], the rows of the histories that this batch holds
    items: np.ndarray  # [queries, length], -1 where no item is read
    gaps: np.ndarray  # [queries, length]
    segment: np.ndarray  # [queries, length], 0 for padding


def query_batches(
    histories: Histories, max_length: int, clock: str, positions: int
) -> Iterator[QueryBatch]:
    """Length-bucketed batches of up to `positions`. A row's length depends on it alone."""
    starts, stops = histories.offsets[:-1], histories.offsets[1:]
    # As in training, a history starts with a position that reads no item.
    needed = np.maximum(stops - starts + 1, _SHORTEST_ROW)
    lengths = np.minimum(2 ** np.ceil(np.log2(needed)).astype(int), max_length)
    for length in np.unique(lengths).tolist():
        bucket, size = np.flatnonzero(lengths == length), max(positions // length, 1)
        for first in range(0, len(bucket), size):
            rows = bucket[first : first + size]
            events, start = stops[rows, None] + np.arange(-length, 0), starts[rows, None]
            segment = (events >= start - 1).astype(np.int32)
            events[events < start] = -1
            gaps = time_gaps(histories, rows[:, None], events, clock)
            yield QueryBatch(rows, items_at(histories, events), gaps, segment)


def items_at(histories: Histories, events: np.ndarray) -> np.ndarray:
    """The item of each event, or -1 for event -1."""
    items, real = np.full(events.shape, -1, np.int32), events >= 0
    items[real] = histories.items[events[real]]
    return items


def time_gaps(histories: Histories, rows: np.ndarray, events: np.ndarray, clock: str) -> np.ndarray:
    """The time since the previous event, in log buckets: 0 for no event, 1 for an unknown gap."""
    gaps = (events >= 0).astype(np.int32)
    if clock == "time":
        has_previous = events > histories.offsets[rows]
        later = events[has_previous]
        seconds = np.maximum(histories.times[later] - histories.times[later - 1], 0)
        gaps[has_previous] = np.minimum(2 + np.log2(1 + seconds), GAP_BUCKETS - 1)
    return gaps
