"""What the two steps that train share: where they train, the GPU, and checkpoints."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from towerline.data import EventLog
from towerline.jobs.base import JobSpec
from towerline.nodes import is_chief
from towerline.steps import GPUS_VARIABLE
from towerline.steps.child_process import call_in_child
from towerline.steps.context import StepContext, peak_megabytes, step
from towerline.steps.launch import Launcher
from towerline.steps.plan import RunPlan
from towerline.storage import open_storage

if TYPE_CHECKING:
    from towerline.model import Checkpoint

logger = logging.getLogger(__name__)

_LARGE_EVENTS, _LARGE_CATALOGUE = 2_000_000, 500_000


@contextmanager
def training_step(name: str, plan: RunPlan) -> Iterator[StepContext]:
    """A step whose checkpoint is kept under the root until it succeeds."""
    with step(name, plan.root, plan.run_id, writes=is_chief()) as run:
        yield run
        if run.writes:
            run.registry.storage.delete(_checkpoint_key(name, plan))


def is_large(data: Path) -> bool:
    """Whether the memory of training must not add to that of other work."""
    log = EventLog(data)
    return log.count() > _LARGE_EVENTS or len(log.item_ids) > _LARGE_CATALOGUE


def run_on_nodes(run: StepContext, fit: Callable[..., None], into: Path, **inputs: Path) -> None:
    """Call `fit` on a job's nodes if the step was compiled for them, and otherwise on this one."""
    if spec := JobSpec.from_environment():
        Launcher(spec, run.registry.storage, run.record.id, run.record.step).run(fit, inputs, into)
    elif is_large(inputs["data"]):
        call_in_child(partial(fit, **inputs, into=into))
        run.megabytes_with_child = peak_megabytes() + peak_megabytes(RUSAGE_CHILDREN)
    else:
        fit(**inputs, into=into)


@contextmanager
def ready_to_train(name: str, plan: RunPlan) -> Iterator[Checkpoint]:
    """Check for the GPU, and give the checkpoint. Every node reads it; the chief saves it."""
    from towerline.model import Checkpoint, require_gpu

    if os.environ.get(GPUS_VARIABLE):
        require_gpu()
    storage, key = open_storage(plan.root), _checkpoint_key(name, plan)
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "checkpoint.npz"
        if storage.download(key, file):
            logger.info("found the checkpoint %s", storage.uri(key))
        yield Checkpoint(file, lambda saved: storage.upload(saved, key))


def _checkpoint_key(name: str, plan: RunPlan) -> str:
    return f"checkpoints/{plan.training_key}-{name}.npz"
