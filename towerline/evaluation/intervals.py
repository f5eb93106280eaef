"""Confidence intervals for means over users."""

import numpy as np
from scipy.special import stdtrit

from towerline.evaluation.results import Difference, Estimate


def estimate(values: np.ndarray) -> Estimate:
    """The mean of values in [0, 1], with a Wilson interval on the effective sample size.

    It approaches the normal interval on many users, but stays within [0, 1] and keeps a positive
    width when a small slice has no hit.
    """
    mean, variance = values.mean(), values.var()
    effective_users = len(values) * (mean * (1 - mean) / variance if variance > 1e-12 else 1)
    shrinkage = _t_quantile(len(values)) ** 2 / effective_users
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(
        value=mean,
        low=np.clip(centre - half_width, 0, mean),
        high=np.clip(centre + half_width, mean, 1),
    )


def difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """The mean difference between two systems on the same users, with a paired t-interval."""
    deltas = ours - theirs
    mean = deltas.mean()
    error = deltas.std(ddof=1) / np.sqrt(len(deltas)) if len(deltas) > 1 else 1.0
    half_width = _t_quantile(len(deltas)) * error
    return Difference(
        value=mean, low=max(mean - half_width, -1), high=min(mean + half_width, 1), error=error
    )


def _t_quantile(users: int) -> float:
    return stdtrit(max(users - 1, 1), 0.975)
