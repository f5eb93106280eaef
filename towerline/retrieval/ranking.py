"""Lists in their one order: by falling score, then by rising item code.

While a search runs, a score and its item share one integer key, so that a plain sort gives that
order and ties never depend on how the work was divided.
"""

from dataclasses import dataclass

import numpy as np

NOTHING = np.int64(0x7F800000_FFFFFFFF)
"""The key of an empty place: item -1 with a score of minus infinity."""


@dataclass(frozen=True)
class Ranking:
    """A list for each of n queries."""

    items: np.ndarray
    """int32[n, k] positions in `Retriever.item_ids`, best first; -1 pads a short list."""
    scores: np.ndarray
    """float32[n, k]; minus infinity pads a short list."""
    personal: np.ndarray
    """bool[n]; False where nothing is known of the user, and the list is by popularity."""

    @classmethod
    def from_keys(cls, keys: np.ndarray, personal: np.ndarray) -> "Ranking":
        return cls(items_of(keys), scores_of(keys), personal)

    def padded(self, k: int) -> "Ranking":
        if k == self.items.shape[1]:
            return self
        extra = (0, 0), (0, k - self.items.shape[1])
        items = np.pad(self.items, extra, constant_values=-1)
        return Ranking(items, np.pad(self.scores, extra, constant_values=-np.inf), self.personal)


def keys_of(items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """int64 keys that sort best first. A score of minus infinity gives `NOTHING`."""
    # Subtracting from zero also folds -0.0 into 0.0.
    bits = (np.float32(0) - scores).view(np.int32)
    keys = _in_order(bits).astype(np.int64) << 32 | items
    keys[scores == -np.inf] = NOTHING
    return keys


def items_of(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.int32)


def scores_of(keys: np.ndarray) -> np.ndarray:
    return np.float32(0) - _in_order((keys >> 32).astype(np.int32)).view(np.float32)


def merged(best: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The lists `best[n, k]` after `keys[i]` has competed in row `rows[i]`; `rows` is sorted."""
    if not len(keys):
        return best
    count, k = best.shape
    places = np.arange(k, k + len(rows)) - np.searchsorted(rows, np.arange(count))[rows]
    pool = np.full((count, places.max() + 1), NOTHING)
    pool[:, :k] = best
    pool[rows, places] = keys
    pool.sort(axis=1)
    return pool[:, :k]


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turns a float's bits into an integer of the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
