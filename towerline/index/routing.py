"""Which inverted lists a query probes: those whose best items are likely to score highest.

A wide list's best items beat its centre by more than a tight list's do. So lists are ranked by
their centre's score plus a bonus that grows with their radius (optimistic routing).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

STEP = 2.0**-12
"""Projected queries, centres and bonuses lie on a grid too, so that the same lists are probed."""

_TO_KEY = np.float32(-(2.0**30))
_SCORES_PER_BLOCK = 1 << 17  # They stay in the cache between passes.


def project(queries: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """float32[n, p + 1]: vectors of length one, each followed by a 1."""
    exact = queries.astype(np.float64) @ projection
    steps = np.sqrt(np.vecdot(exact, exact) + 1e-300)[:, None] * STEP
    projected = np.empty((len(queries), exact.shape[1] + 1), np.float32)
    projected[:, :-1], projected[:, -1] = np.rint(exact / steps) * STEP, 1
    return projected


@dataclass(frozen=True)
class Router:
    projection: np.ndarray
    """float64[d, p], applied to queries."""
    centres: np.ndarray
    """float32[lists, p]."""
    bonus: np.ndarray
    """float32[lists]. With its centre's length it stays below one, which keeps scores exact."""

    def route(self, projected: np.ndarray, probes: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's lists [n, probes], likeliest first, and the scores of their centres.

        A list's number takes the lowest bits of its score, because NumPy selects among plain
        integers several times faster than `argpartition` or FAISS's heap does.
        """
        numbers = self._numbers
        number_bits = (1 << (len(numbers) - 1).bit_length()) - 1
        best = np.empty((len(projected), probes), np.int32)
        rows = max(_SCORES_PER_BLOCK // len(numbers), 1)
        for start in range(0, len(projected), rows):
            keys = (projected[start : start + rows] @ self._weights).astype(np.int32)
            keys &= ~number_bits
            keys |= numbers
            keys.partition(probes - 1)
            best[start : start + rows] = keys[:, :probes]
        best.sort()
        lists = (best & number_bits).astype(np.int64)
        return lists, best.astype(np.float32) / _TO_KEY - self.bonus[lists]

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.ascontiguousarray(np.vstack([self.centres.T, self.bonus]) * _TO_KEY)

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.arange(len(self.centres), dtype=np.int32)
