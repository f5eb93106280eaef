"""Fixed-point rounding of vectors, so that their inner products are exact in float32.

BLAS adds products in an order that depends on the batch size, the thread count and the CPU, so
near-equal scores would swap places between one query and a batch. Here every product is a whole
multiple of one power of two, and no partial sum exceeds 2**24 of them: nothing is ever rounded,
whatever the order. The price is an error of about 1e-4 of the largest possible score.
"""

import math

import numpy as np

from towerline.strict import StrictModel

_ITEM_STEP = 2.0**-12
_MANTISSA_BITS = 24
_HEADROOM = 1.05  # Rounding lengthens a vector a little.


class Grid(StrictModel):
    """Makes rows `[weight * user, 1]` and `[item, trend]` from tower outputs of length one."""

    weight: float
    unit: float
    """The power of two of which every score is a multiple."""

    @classmethod
    def spanning(cls, weight: float, largest_trend: float) -> Grid:
        reach = _HEADROOM * (weight + largest_trend) or 1
        return cls(weight=weight, unit=2.0 ** (math.ceil(math.log2(reach)) - _MANTISSA_BITS))

    def queries(self, vectors: np.ndarray, trend: float = 1) -> np.ndarray:
        return _with_column(snap(vectors * self.weight, self.unit / _ITEM_STEP), trend)

    def items(self, vectors: np.ndarray, trend: np.ndarray | float) -> np.ndarray:
        # Half precision, in which they are stored, is coarser than the grid only beyond 0.5.
        halves = snap(vectors, _ITEM_STEP).astype(np.float16)
        return _with_column(halves, snap(np.asarray(trend), self.unit))


def snap(values: np.ndarray, step: float) -> np.ndarray:
    """The nearest multiples of `step`, a power of two."""
    return (np.rint(values / step) * step).astype(np.float32, copy=False)


def _with_column(vectors: np.ndarray, last: np.ndarray | float) -> np.ndarray:
    rows = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    rows[:, :-1] = vectors
    rows[:, -1] = last
    return rows
