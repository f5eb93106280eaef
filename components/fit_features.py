from kfp.dsl import Artifact, Dataset, Input, Output

from components import step


@step
def fit_features(plan: Input[Artifact], data: Input[Dataset], features: Output[Artifact]) -> None:
    """Learn vocabularies and statistics, without the test events."""
    from pathlib import Path

    from towerline.steps.fit_features import fit_features

    fit_features(plan=Path(plan.path), data=Path(data.path), features=Path(features.path))
