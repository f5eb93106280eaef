"""The step that trains the towers. Every worker of a multi-node job runs it."""

import json
import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.data import EventLog
from towerline.features import FeatureExtractor
from towerline.steps.plan import Plan
from towerline.steps.run import step

logger = logging.getLogger(__name__)


def train(*, plan: Path, data: Path, features: Path, model: Path) -> dict:
    """Train on the training slice, resuming from a checkpoint under the root if there is one."""
    from towerline.model import Checkpoint, Recommender, is_chief

    planned = Plan.load(plan)
    chief = is_chief()
    with (
        step("train", planned.root, planned.run_id, writes=chief) as run,
        TemporaryDirectory() as scratch,
    ):
        insist_on_requested_gpu()
        storage, key = run.registry.storage, f"checkpoints/{planned.training_key}.npz"
        checkpoint = Path(scratch) / "checkpoint.npz"
        if storage.download(key, checkpoint):
            logger.info("found the checkpoint %s", storage.uri(key))

        def keep(file: Path) -> None:
            if chief:
                storage.upload(file, key)

        warm = planned.lineage.warm_start_from
        recommender = Recommender(FeatureExtractor.load(features), planned.settings).train(
            EventLog(data).before_test(),
            start_from=planned.live_model(run.registry).recommender if warm else None,
            checkpoint=Checkpoint(checkpoint, keep),
        )
        if not chief:
            return {}
        recommender.save(model)
        storage.delete(key)
        training = json.loads((model / "training.json").read_bytes())
        run.update(training=training)
        start = f", warm start from {warm}" if training["warm_start"] else ""
        run.summary = f"{training['epochs']:g} epochs, {training['parameters']:,} parameters{start}"
    return {name: training[name] for name in ("seconds", "epochs", "parameters")}


def insist_on_requested_gpu() -> None:
    """Fail at once if the step was compiled to have a GPU and has none."""
    from towerline.model import require_gpu

    if os.environ.get("TOWERLINE_GPUS"):
        require_gpu()
