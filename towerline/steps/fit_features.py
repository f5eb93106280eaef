"""The step that learns vocabularies and statistics."""

from pathlib import Path

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.steps.context import step
from towerline.steps.plan import RunPlan


def fit_features(*, plan: Path, data: Path, features: Path) -> None:
    """Fit the FeatureExtractor on everything but the test events."""
    planned = RunPlan.load(plan)
    with step("fit_features", planned.root, planned.run_id) as run:
        log = EventLog(data).before_test()
        extractor = FeatureExtractor(log.schema, planned.settings.features).fit(log)
        extractor.save(features)
        schema = log.schema
        run.summary = (
            f"columns beside the ids: {len(schema.user_features)} of users, "
            f"{len(schema.item_features)} of items, {len(schema.context)} of context"
        )
