"""Gradient-boosted oblivious trees, run in NumPy so that serving needs no boosting library."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel

from towerline.ranking.signals import Signals, require_signals

# Leaves are whole multiples of this, so that no order of summation rounds differently.
LEAF_STEP = 2.0**-14
# Small enough for a block's comparisons to stay in the CPU's cache.
_ROWS_PER_BLOCK = 512


class Trees(BaseModel, frozen=True):
    """All nodes of one level share their test, so a leaf's number is the bits of the outcomes."""

    signals: list[str]
    """Of each distinct test, the signal that has to exceed its border."""
    borders: list[float]
    tests: list[list[int]]
    """[trees, depth], lowest bit first."""
    leaves: list[list[int]]
    """[trees, 2 ** depth], in units of `LEAF_STEP`."""
    importance: dict[str, float] = {}
    """Each signal's share in the changes of the prediction."""

    def __len__(self) -> int:
        return len(self.tests)

    def __eq__(self, other: object) -> bool:
        """The cached arrays are left out."""
        return isinstance(other, Trees) and self.model_dump() == other.model_dump()

    def predict(self, signals: Signals) -> np.ndarray:
        names, columns, borders, tests, leaves = self._arrays
        require_signals(names, signals)
        values = np.stack([signals[name] for name in names], dtype=np.float32)
        firsts = np.arange(len(self))[:, None] << len(tests)
        sums = np.empty(values.shape[1], np.int32)
        for start in range(0, len(sums), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            passed = (values[:, block].take(columns, axis=0) > borders).view(np.uint8)
            leaf = passed.take(tests[-1], axis=0)
            for level in tests[-2::-1]:
                leaf += leaf
                leaf += passed.take(level, axis=0)
            leaves.take(leaf + firsts, mode="wrap").sum(axis=0, dtype=np.int32, out=sums[block])
        return sums.astype(np.float32) * np.float32(LEAF_STEP)

    @cached_property
    def _arrays(self) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        names, columns = np.unique(self.signals, return_inverse=True)
        borders, leaves = np.array(self.borders, np.float32), np.array(self.leaves, np.int32)
        return names.tolist(), columns, borders[:, None], np.array(self.tests).T, leaves.ravel()
