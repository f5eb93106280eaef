"""Maximum likelihood for a softmax over each user's candidates: a conditional logit."""

from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from towerline import ragged
from towerline.ranking.term_examples import TrainingSet

# An L2 penalty towards the start, in units of one user's log-likelihood. It matters only where
# validation events are few.
RIDGE = 3.0


def fit_softmax(data: TrainingSet, start: np.ndarray, fixed: int = 0) -> np.ndarray:
    """The weights, of which the first `fixed` stay as in `start`. Users count equally."""
    firsts, users = data.offsets[:-1], ragged.row_of_each(data.offsets)
    targets = (data.labels / np.add.reduceat(data.labels, firsts)[users]).astype(np.float32)
    signals, start_logits = data.signals[fixed:], start @ data.signals + data.log_multiplicity
    observed = signals @ targets

    @lru_cache(maxsize=1)
    def softmax(change: tuple[float, ...]) -> tuple[float, np.ndarray]:
        logits = (start_logits + np.array(change, np.float32) @ signals).astype(np.float32)
        top = np.maximum.reduceat(logits, firsts)
        odds = np.exp(logits - top[users])
        total = np.add.reduceat(odds, firsts)
        return (top + np.log(total)).sum(dtype=np.float64), odds / total[users]

    def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
        log_partition, probabilities = softmax(tuple(change))
        loss = log_partition - observed @ change + RIDGE / 2 * change @ change
        return loss, signals @ probabilities - observed + RIDGE * change

    def hessian(change: np.ndarray) -> np.ndarray:
        weighted = signals * softmax(tuple(change))[1]
        means = np.add.reduceat(weighted, firsts, axis=1).astype(np.float64)
        return weighted @ signals.T - means @ means.T + RIDGE * np.eye(len(change))

    # A tighter tolerance would only chase float32's rounding.
    options = {"gtol": 0.5, "maxiter": 50, "initial_trust_radius": 4.0}
    change = np.zeros(len(signals))
    found = minimize(
        loss_and_gradient, change, method="trust-exact", jac=True, hess=hessian, options=options
    )
    return start + np.pad(found.x, (fixed, 0))
