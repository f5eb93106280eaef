"""Sort keys for lists in their one order: by falling score, then by rising item code.

While a search runs, a score and its item share one integer key, so that a plain sort gives that
order and ties never depend on how the work was divided.
"""

import numpy as np

NOTHING = np.int64(0x7F800000_FFFFFFFF)
"""The key of an empty place: item -1 with a score of minus infinity."""
ITEM_BITS = 0xFFFFFFFF
_BEFORE_ALL = np.iinfo(np.int64).min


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
    contends = keys < best[rows, -1]
    rows, keys = rows[contends], keys[contends]
    if not len(keys):
        return best
    count, k = best.shape
    places = np.arange(k, k + len(rows)) - np.searchsorted(rows, np.arange(count))[rows]
    pool = np.full((count, places.max() + 1), NOTHING)
    pool[:, :k] = best
    pool[rows, places] = keys
    pool.sort(axis=1)
    return pool[:, :k]


def followed(first: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The lists `first[n, k]`, with their empty places filled from `later[n, m]`.

    A later item that would belong further up is given a score just below its predecessor's.
    """
    last = np.where(first == NOTHING, _BEFORE_ALL, first).max(axis=1, keepdims=True)
    bound = (last >> 32) + 1 + np.arange(later.shape[1])
    lowered = np.maximum(later >> 32, bound) << 32 | later & ITEM_BITS
    return np.sort(np.hstack([first, lowered]))[:, : first.shape[1]]


def widened(keys: np.ndarray, k: int) -> np.ndarray:
    """The lists `keys[n, m]`, cut or padded to `k` places."""
    lists = np.full((len(keys), k), NOTHING)
    lists[:, : keys.shape[1]] = keys[:, :k]
    return lists


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turns a float's bits into an integer of the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
