from kfp.dsl import Artifact, Dataset, Input, Model, Output

from components import step


@step
def refresh(
    plan: Input[Artifact], data: Input[Dataset], evaluated: Input[Model], serving: Output[Model]
) -> None:
    """Carry the evaluated model on to all events, and index it."""
    from pathlib import Path

    from towerline.steps.refresh import refresh

    refresh(
        plan=Path(plan.path),
        data=Path(data.path),
        evaluated=Path(evaluated.path),
        serving=Path(serving.path),
    )
