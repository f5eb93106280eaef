"""Confidence intervals for means over users."""

import numpy as np
from scipy.special import stdtrit

from towerline.evaluation.results import Difference, Estimate


def estimate(values: np.ndarray) -> Estimate:
    """The mean of values in [0, 1], with a Wilson interval widened or narrowed to their variance.

    It equals the usual interval on many users, but stays within [0, 1] and does not shrink to
    nothing when a small slice has no hit.
    """
    mean, variance = values.mean(), values.var()
    effective_users = len(values) * (mean * (1 - mean) / variance if variance > 1e-12 else 1)
    pull = _quantile(len(values)) ** 2 / effective_users
    centre = (mean + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Estimate(
        value=mean, low=np.clip(centre - reach, 0, mean), high=np.clip(centre + reach, mean, 1)
    )


def difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """The mean difference between two systems on the same users, with Student's interval."""
    gaps = ours - theirs
    mean = gaps.mean()
    error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else 1.0
    reach = _quantile(len(gaps)) * error
    return Difference(value=mean, low=max(mean - reach, -1), high=min(mean + reach, 1), error=error)


def _quantile(users: int) -> float:
    return stdtrit(max(users - 1, 1), 0.975)
