"""The step that fits what orders the towers' candidates."""

from pathlib import Path

from towerline.data import EventLog
from towerline.questions import main_question
from towerline.ranking.fitting import fit_terms
from towerline.runtime import RuntimeModel
from towerline.steps.context import step
from towerline.steps.plan import RunPlan, write_text


def train_ranker(*, plan: Path, data: Path, model: Path, terms: Path) -> None:
    """Fit the first stage's weights and the second stage's trees, on the validation events."""
    planned = RunPlan.load(plan)
    with step("train_ranker", planned.root, planned.run_id) as run:
        log = EventLog(data).before_test()
        fitted = fit_terms(RuntimeModel(model), log, planned.settings)
        write_text(terms, fitted.model_dump_json())
        check = fitted.checks.get(main_question(log.split.sessions))
        run.summary = check.finding if check else "one stage, as set"
