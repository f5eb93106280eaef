"""Robust statistics of a log, which a single user or row cannot distort."""

import numpy as np

# Bounds use the third most extreme user, so that one or two outliers have no effect.
_RANK = 3
_USERS_PER_RANK = 30
_LOWEST_LIMIT, _LIMIT_FACTOR = 200, 5


def robust_latest(latest: np.ndarray) -> int:
    """The log's current time: the third largest of the users' `latest` times.

    With up to 60 users it is the second largest, and with up to 30 the largest.
    """
    if not len(latest):
        return 0
    return _largest(latest, min(_RANK, -(-len(latest) // _USERS_PER_RANK)))


def event_limit(counts: np.ndarray) -> int:
    """The number of events past which a user is an outlier, such as a bot or a shared account.

    `counts` has each user's number of events. The limit is five times their 99th percentile.
    """
    counts = counts[counts > 0]
    if not len(counts):
        return _LOWEST_LIMIT
    percentile = _largest(counts, min(max(_RANK, len(counts) // 100), len(counts)))
    return max(_LOWEST_LIMIT, _LIMIT_FACTOR * percentile)


def _largest(values: np.ndarray, rank: int) -> int:
    return int(np.partition(values, -rank)[-rank])
