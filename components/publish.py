from kfp.dsl import HTML, Artifact, Input, Model, Output

from components import step


@step
def publish(
    plan: Input[Artifact], evaluated: Input[Model], serving: Input[Model], report: Output[HTML]
) -> list[str]:
    """Check the refreshed model and make it live. Returns the shards to score in bulk."""
    from pathlib import Path

    from towerline.steps.publish import publish

    return publish(
        plan=Path(plan.path),
        evaluated=Path(evaluated.path),
        serving=Path(serving.path),
        report=Path(report.path),
    )
