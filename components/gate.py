from kfp.dsl import Artifact, Input

from components import step


@step
def gate(plan: Input[Artifact], verdict: Input[Artifact]) -> None:
    """Fail the run if the new model was refused."""
    from pathlib import Path

    from towerline.steps.gate import gate

    gate(plan=Path(plan.path), verdict=Path(verdict.path))
