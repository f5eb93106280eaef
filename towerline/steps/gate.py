"""The step that stops a run whose model was refused."""

from pathlib import Path

from towerline.evaluation.verdict import Verdict
from towerline.steps.context import refuse, step
from towerline.steps.plan import RunPlan


def gate(*, plan: Path, verdict: Path) -> None:
    """Exit with status 3 unless the verdict lets the new model go live."""
    planned = RunPlan.load(plan)
    with step("gate", planned.root, planned.run_id) as run:
        decision = Verdict.model_validate_json(verdict.read_bytes())
        if not decision.promote:
            refuse("gate", f"{decision.reason} {decision.remedy}")
        run.summary = decision.status
