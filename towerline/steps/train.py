"""The step that trains the towers. Every worker of a multi-node job runs it."""

import json
from pathlib import Path

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.steps.plan import RunPlan
from towerline.steps.training import training_step


def train(*, plan: Path, data: Path, features: Path, model: Path) -> dict[str, float]:
    """Train on the training slice, resuming from a checkpoint under the root if there is one."""
    planned = RunPlan.load(plan)
    with training_step("train", planned) as (run, checkpoint):
        from towerline.model import Recommender

        warm = planned.lineage.warm_start_from
        recommender = Recommender(FeatureExtractor.load(features), planned.settings).train(
            EventLog(data).before_test(),
            start_from=Recommender.load(planned.live_model(run.registry).model.folder)
            if warm
            else None,
            checkpoint=checkpoint,
        )
        if not run.writes:
            return {}
        recommender.save(model)
        training = json.loads((model / "training.json").read_bytes())
        run.update(training=training)
        start = f", warm start from {warm}" if training["warm_start"] else ""
        run.summary = (
            f"{round(training['epochs'], 1):g} epochs, {training['parameters']:,} parameters{start}"
        )
    return {name: training[name] for name in ("seconds", "epochs", "parameters")}
