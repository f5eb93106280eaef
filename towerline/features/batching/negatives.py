"""The negatives that a whole batch shares, and their probabilities for the logQ correction."""

from typing import Literal

import numpy as np

Source = Literal["sampled", "in_batch", "mixed"]
NEVER_COUNTED = 1e4


class NegativeSampler:
    """Draws items half by popularity and half uniformly.

    Items with no event are never drawn: as negatives only, cold items would sink in every list.
    """

    def __init__(
        self, counts: np.ndarray, size: int, source: Source, rng: np.random.Generator
    ) -> None:
        self._source = source
        self._items = rng.permutation(np.flatnonzero(counts))
        self._popularity = counts / counts.sum()
        self.size = min(size, len(self._items)) if source == "sampled" else size
        blend = (self._popularity[self._items] + 1 / len(self._items)) / 2
        self._inclusion = _inclusion_probabilities(blend, min(size, len(self._items)))
        self._cumulative = np.cumsum(self._inclusion)

    def draw(self, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Distinct item codes, and logQ: the log of each one's expected count in a draw.

        An item drawn twice counts double, and its second place is padded with -1.
        """
        items, log_expected = self._draw(targets, rng)
        distinct, first, times = np.unique(items, return_index=True, return_counts=True)
        padded, log_q = np.full(self.size, -1), np.full(self.size, NEVER_COUNTED)
        padded[: len(distinct)] = distinct
        log_q[: len(distinct)] = log_expected[first] - np.log(times)
        return padded, log_q

    def _draw(self, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self._source == "sampled":
            # Stratified sampling, which has less variance than independent draws.
            points = np.arange(self.size) + rng.random(self.size)
            places = np.searchsorted(self._cumulative, points).clip(max=len(self._items) - 1)
            return self._items[places], np.log(self._inclusion[places])
        uniform = self.size // 2 if self._source == "mixed" else 0
        in_batch = self.size - uniform
        from_batch = rng.choice(targets, in_batch, replace=in_batch > len(targets))
        items = np.concatenate([from_batch, rng.choice(self._items, uniform)])
        return items, np.log(in_batch * self._popularity[items] + uniform / len(self._items))


def _inclusion_probabilities(shares: np.ndarray, size: int) -> np.ndarray:
    """Scale `shares` to sum to `size` with none above 1, so no draw is spent twice on an item."""
    certain = np.zeros(len(shares), bool)
    while not certain.all():
        scaled = shares * (size - certain.sum()) / shares[~certain].sum()
        if not (scaled[~certain] > 1).any():
            return np.where(certain, 1.0, scaled)
        certain |= scaled > 1
    return np.ones(len(shares))
