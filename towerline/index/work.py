"""What the parts of a search cost, in rough nanoseconds on one core. Only their ratios matter."""

import numpy as np

MULTIPLY_ADD = 0.035
CANDIDATE = 120
_RANKED_LIST = 2
_PROBE = 150
_CODE_TABLE = 80
_SCANNED_CODE = 0.04


def scan_work(centres: np.ndarray, sizes: np.ndarray, codes: int) -> np.ndarray:
    """For 1, 2, ... probes, given the `sizes[queries, probes]` of the lists in their order."""
    routing = centres.size * MULTIPLY_ADD + len(centres) * _RANKED_LIST
    per_probe = _PROBE + sizes.mean(axis=0) * codes * _SCANNED_CODE
    return routing + codes * _CODE_TABLE + per_probe.cumsum()
