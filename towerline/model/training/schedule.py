"""The learning-rate schedule, and the state of early stopping."""

import numpy as np
from pydantic import BaseModel

WARM_UP = 0.05
MOST_CHECKS = 6
# Once validation stops rising, the learning rate runs down within this share of the steps so far.
COOL_DOWN = 0.2


class Progress(BaseModel):
    """Everything but the weights that a checkpoint needs."""

    total_steps: int
    total_checks: int = MOST_CHECKS
    step: int = 0
    seconds: float = 0
    done: float = 0
    """The share of the learning rate's schedule that has passed."""
    checks: int = 0
    cooling: bool = False
    best: list[float] = []
    """Each validation user's NDCG at the best check."""
    best_step: int = 0
    curve: list[dict[str, float]] = []

    @property
    def finished(self) -> bool:
        return self.done >= 1

    @property
    def check_is_due(self) -> bool:
        return self.done >= (self.checks + 1) / self.total_checks

    def rate_factor(self) -> float:
        middle = self.done + 0.5 * (1 - self.done) / (self.total_steps - self.step)
        return min(middle / WARM_UP, 1) * (1 - middle)

    def advance(self, steps_that_fit: float) -> None:
        """Count a step. What is left of the schedule is spread over the steps that are left."""
        self.done += (1 - self.done) / max(1, min(self.total_steps - self.step, steps_that_fit))
        self.step += 1

    def is_worse(self, ndcg: np.ndarray) -> bool:
        """Whether the same users do worse than at the best check by more than chance explains."""
        if not self.best:
            return False
        loss = np.array(self.best) - ndcg
        return bool(loss.mean() > 1.5 * loss.std() / np.sqrt(len(loss)))

    def cool_down(self) -> None:
        self.cooling = True
        self.total_steps = min(self.total_steps, self.step + 1 + int(self.step * COOL_DOWN))
