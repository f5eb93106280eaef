from kfp.dsl import Artifact, Dataset, Input, Model, Output

from components import step


@step
def build_index(
    plan: Input[Artifact],
    data: Input[Dataset],
    model: Input[Model],
    terms: Input[Model],
    evaluated: Output[Model],
) -> None:
    """Build the FAISS index, and the other candidate sources' tables."""
    from pathlib import Path

    from towerline.steps.build_index import build_index

    build_index(
        plan=Path(plan.path),
        data=Path(data.path),
        model=Path(model.path),
        terms=Path(terms.path),
        evaluated=Path(evaluated.path),
    )
