"""What the two steps that train share: the GPU that was asked for, and checkpoints."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from towerline.process import reduce_garbage_collection
from towerline.steps.context import StepContext, step
from towerline.steps.plan import RunPlan

if TYPE_CHECKING:
    from towerline.model import Checkpoint

logger = logging.getLogger(__name__)


@contextmanager
def training_step(name: str, plan: RunPlan) -> Iterator[tuple[StepContext, Checkpoint]]:
    """A step whose checkpoint is kept under the root until it succeeds.

    Every worker of a multi-node job reads the checkpoint; only the chief writes anything.
    """
    reduce_garbage_collection()  # before TensorFlow's import
    from towerline.model import Checkpoint, is_chief, require_gpu

    with (
        step(name, plan.root, plan.run_id, writes=is_chief()) as run,
        TemporaryDirectory() as scratch,
    ):
        if os.environ.get("TOWERLINE_GPUS"):
            require_gpu()
        storage, key = run.registry.storage, f"checkpoints/{plan.training_key}-{name}.npz"
        file = Path(scratch) / "checkpoint.npz"
        if storage.download(key, file):
            logger.info("found the checkpoint %s", storage.uri(key))

        def keep(saved: Path) -> None:
            if run.writes:
                storage.upload(saved, key)

        yield run, Checkpoint(file, keep)
        if run.writes:
            storage.delete(key)
