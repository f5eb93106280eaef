"""Which event each position of a history is trained to predict."""

import numpy as np

from towerline.features.histories import Histories


def later_events(
    histories: Histories,
    events: np.ndarray,
    stops: np.ndarray,
    horizon: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """For a query that ends just before each of `events`, draw an event from a later visit.

    Rows of one basket have no order: the next row would train basket completion, not next visits.
    The draw covers `horizon` from the next visit on. With no later visit, the event stays.
    """
    times = histories.times
    first = _first_after(times, events, stops, times[events - 1])
    has_later = first < stops
    first = np.where(has_later, first, events)
    last = _first_after(times, first + 1, stops, times[first] + horizon)
    drawn = first + (rng.random(len(events)) * (last - first)).astype(np.int64)
    return np.where(has_later, drawn, events)


def _first_after(
    times: np.ndarray, starts: np.ndarray, stops: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """A binary search in many sorted spans at once."""
    # Without baskets or a horizon, the first event of a span is nearly always the answer.
    low, high = starts, np.where(times[np.minimum(starts, stops - 1)] > moments, starts, stops)
    for _ in range(int((high - low).max(initial=0)).bit_length()):
        middle = (low + high) >> 1
        early = (times[np.minimum(middle, stops - 1)] <= moments) & (low < high)
        low, high = np.where(early, middle + 1, low), np.where(early, high, middle)
    return low
