from kfp.dsl import Artifact, Dataset, Input, Metrics, Model, Output

from components import step


@step
def train(
    plan: Input[Artifact],
    data: Input[Dataset],
    features: Input[Artifact],
    model: Output[Model],
    training: Output[Metrics],
) -> None:
    """Train the two towers, stopping early on the validation events."""
    from pathlib import Path

    from towerline.steps.train import train

    figures = train(
        plan=Path(plan.path),
        data=Path(data.path),
        features=Path(features.path),
        model=Path(model.path),
    )
    for name, value in figures.items():
        training.log_metric(name, value)
