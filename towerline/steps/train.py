"""The step that trains the towers."""

import json
from pathlib import Path

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.nodes import is_chief
from towerline.registry import Registry
from towerline.steps.plan import RunPlan
from towerline.steps.training import ready_to_train, run_on_nodes, training_step


def train(*, plan: Path, data: Path, features: Path, model: Path) -> dict[str, float]:
    """Train on the training slice, resuming from a checkpoint under the root if there is one."""
    planned = RunPlan.load(plan)
    with training_step("train", planned) as run:
        run_on_nodes(run, train_towers, model, plan=plan, data=data, features=features)
        if not run.writes:
            return {}
        training = json.loads((model / "training.json").read_bytes())
        run.update(training=training)
        warm = planned.lineage.warm_start_from
        start = f", warm start from {warm}" if training["warm_start"] else ""
        run.summary = (
            f"{round(training['epochs'], 1):g} epochs, {training['parameters']:,} parameters{start}"
        )
    return {name: training[name] for name in ("seconds", "epochs", "parameters")}


def train_towers(*, plan: Path, data: Path, features: Path, into: Path) -> None:
    """The part that every node runs."""
    from towerline.model import Recommender

    planned = RunPlan.load(plan)
    with ready_to_train("train", planned) as checkpoint:
        recommender = Recommender(FeatureExtractor.load(features), planned.settings).train(
            EventLog(data).before_test(),
            start_from=Recommender.load(planned.live_model(Registry(planned.root)).model.folder)
            if planned.lineage.warm_start_from
            else None,
            checkpoint=checkpoint,
        )
    if is_chief():
        recommender.save(into)
