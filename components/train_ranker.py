from kfp.dsl import Artifact, Dataset, Input, Model, Output

from components import step


@step
def train_ranker(
    plan: Input[Artifact], data: Input[Dataset], model: Input[Model], terms: Output[Model]
) -> None:
    """Fit the trend and repeat terms, and the boosted trees of the second stage."""
    from pathlib import Path

    from towerline.steps.train_ranker import train_ranker

    train_ranker(
        plan=Path(plan.path), data=Path(data.path), model=Path(model.path), terms=Path(terms.path)
    )
