"""The training loop: learning-rate decay, early stopping and checkpoints."""

import logging
import math
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from towerline.errors import TowerlineError
from towerline.features.batching.batches import TrainingBatches
from towerline.features.validation import ValidationSet
from towerline.model import devices
from towerline.model.training.checkpoint import Checkpoint
from towerline.model.training.schedule import MOST_CHECKS, Progress
from towerline.model.training.step import TrainingStep
from towerline.model.training.validation import validation_ndcg
from towerline.model.two_towers import TwoTowerModel
from towerline.nodes import is_chief

logger = logging.getLogger(__name__)

# Reading the loss waits for the device, so it and the clock are read only this often.
STEPS_PER_REPORT = 10


@dataclass(frozen=True)
class Job:
    """One run of the learning rate's schedule."""

    batches: TrainingBatches
    epochs: float
    learning_rate: float
    started: float
    """When the clock began, by `time.monotonic`."""
    time_budget: float | None = None
    validation: ValidationSet | None = None
    checkpoint: Checkpoint | None = None
    identity: str = ""
    """Tells this job's checkpoints from any other's."""


class Trainer:
    def __init__(self, model: TwoTowerModel, job: Job) -> None:
        self._model, self._job = model, job
        self._step = TrainingStep(model)
        self._state = [*model.weights, *self._step.optimizer.moments]
        self._per_epoch = job.batches.per_epoch / devices.strategy().num_replicas_in_sync
        saved = job.checkpoint.restore(job.identity, self._state) if job.checkpoint else None
        fresh = Progress(
            total_steps=math.ceil(job.epochs * self._per_epoch),
            total_checks=min(math.ceil(2 * job.epochs), MOST_CHECKS),
        )
        self.progress = Progress(**saved[0]) if saved else fresh
        self._best_weights = saved[1] if saved else []
        if saved:
            logger.info("resuming from the checkpoint at step %d", self.progress.step)
        self._started = job.started - self.progress.seconds
        self._saved_at = self._logged_at = time.monotonic()
        self._first_report: tuple[int, float] | None = None
        self._check_seconds = 0.0
        self._last_step_in_budget = math.inf

    @property
    def epochs(self) -> float:
        """The passes that went into the weights that are kept."""
        return self.progress.best_step / self._per_epoch

    def run(self) -> None:
        progress, job = self.progress, self._job
        steps = range(progress.step, progress.total_steps)
        unread: list[Any] = []
        losses: list[float] = []
        with closing(self._step.feed(job.batches, steps)) as feed:
            while not progress.finished:
                rate = job.learning_rate * progress.rate_factor()
                unread.append(self._step(next(feed), rate, progress.step + 1))
                progress.advance(self._last_step_in_budget - progress.step)
                if progress.step == 1 or progress.step % STEPS_PER_REPORT == 0 or progress.finished:
                    losses += [self._report(*np.mean(unread, axis=0))] * len(unread)
                    unread = []
                    if progress.check_is_due:
                        self._check(float(np.mean(losses)))
                        losses = []
                    self._save_if_due()
        progress.seconds = time.monotonic() - self._started

    def _report(self, loss: float, outscoring: float) -> float:
        progress = self.progress
        if not np.isfinite(loss):
            raise TowerlineError(
                f"training diverged at step {progress.step}: the loss is {loss}; "
                "lower training.learning_rate"
            )
        progress.seconds = devices.agreed(time.monotonic() - self._started)
        self._fit_into_budget()
        if progress.finished or time.monotonic() - self._logged_at > 1:
            self._logged_at = time.monotonic()
            last = max(progress.step, int(min(progress.total_steps, self._last_step_in_budget)))
            last = progress.step if progress.finished else last
            epoch, epochs = (math.ceil(each / self._per_epoch) for each in (progress.step, last))
            text = (
                f"epoch {epoch}/{epochs} loss {loss:.3f} "
                f"negatives above the positive {outscoring:.1f}"
            )
            event = {"kind": "progress", "done": progress.step, "total": last, "text": text}
            logger.info("step %d/%d %s", progress.step, last, text, extra={"event": event})
        return float(loss)

    def _fit_into_budget(self) -> None:
        progress, budget = self.progress, self._job.time_budget
        if budget is None:
            return
        # The first steps include compiling, so the pace is measured from the first report on.
        self._first_report = self._first_report or (progress.step, progress.seconds)
        step, seconds = self._first_report
        left = budget - progress.seconds - self._check_seconds
        if progress.step > step:
            pace = (progress.step - step) / (progress.seconds - seconds)
            self._last_step_in_budget = progress.step + int(left * pace)
        elif left <= 0:
            self._last_step_in_budget = progress.step + STEPS_PER_REPORT

    def _check(self, loss: float) -> None:
        progress, validation = self.progress, self._job.validation
        progress.checks = int(progress.done * progress.total_checks)
        point = {
            "epoch": progress.step / self._per_epoch,
            "seconds": progress.seconds,
            "loss": loss,
        }
        if validation is None:
            progress.best_step = progress.step
        elif progress.finished or not progress.cooling:
            began = time.monotonic()
            ndcg = validation_ndcg(self._model, validation)
            point["ndcg@10"] = float(ndcg.mean())
            logger.info("validation ndcg@10 %.4f after %.1f epochs", ndcg.mean(), point["epoch"])
            self._stop_early(ndcg)
            self._check_seconds = devices.agreed(time.monotonic() - began)
        progress.curve.append(point)

    def _stop_early(self, ndcg: np.ndarray) -> None:
        progress = self.progress
        worse = devices.agreed(progress.is_worse(ndcg)) > 0.5
        if worse and not progress.finished:
            logger.info("validation has stopped rising; cooling down")
            progress.cool_down()
        elif worse and self._best_weights:
            logger.info("going back to the weights of step %d", progress.best_step)
            self._model.set_weights(self._best_weights)
        elif progress.finished:
            progress.best_step = progress.step
        elif not progress.best or ndcg.mean() >= np.mean(progress.best):
            progress.best, progress.best_step = ndcg.tolist(), progress.step
            self._best_weights = self._model.get_weights()

    def _save_if_due(self) -> None:
        job, pause = self._job, self._model.settings.training.checkpoint_seconds
        due = time.monotonic() - self._saved_at >= pause and not self.progress.finished
        if job.checkpoint and due and is_chief():
            progress = self.progress.model_dump()
            job.checkpoint.save(job.identity, self._state, self._best_weights, progress)
            self._saved_at = time.monotonic()
