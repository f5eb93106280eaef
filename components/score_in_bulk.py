from kfp.dsl import Artifact, Input, Model

from components import step


@step
def score_in_bulk(plan: Input[Artifact], serving: Input[Model], shard: str) -> None:
    """Write one shard of the users' lists under the root."""
    from pathlib import Path

    from towerline.steps.score_in_bulk import score_in_bulk

    score_in_bulk(plan=Path(plan.path), serving=Path(serving.path), shard=int(shard))
