from kfp.dsl import Artifact, Dataset, Input, Model, Output

from components import step


@step
def build_index(
    plan: Input[Artifact], data: Input[Dataset], model: Input[Model], evaluated: Output[Model]
) -> None:
    """Fit the trend and repeat terms, and build the FAISS index."""
    from pathlib import Path

    from towerline.steps.build_index import build_index

    build_index(
        plan=Path(plan.path),
        data=Path(data.path),
        model=Path(model.path),
        evaluated=Path(evaluated.path),
    )
