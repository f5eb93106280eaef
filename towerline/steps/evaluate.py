"""The step that evaluates the new model and computes the gate's verdict."""

from pathlib import Path

from towerline.data import EventLog, Profile
from towerline.evaluation import decide, measure
from towerline.evaluation.data_validation import validate_data
from towerline.retrieval import Retriever
from towerline.runs.report.markdown import logged_metrics, markdown_summary
from towerline.steps.context import step
from towerline.steps.plan import RunPlan, version_record, write_text


def evaluate(
    *, plan: Path, data: Path, evaluated: Path, verdict: Path, summary: Path, report: Path
) -> dict[str, float]:
    """Score the new model, the live one and the baselines on today's test events.

    A refusal does not fail this step: platforms show the artifacts only of steps that succeed.
    """
    planned = RunPlan.load(plan)
    with step("evaluate", planned.root, planned.run_id) as run:
        log, settings = EventLog(data), planned.settings
        live = planned.live_model(run.registry) if planned.comparable else None
        data_checks, recorded, new_since = [], None, None
        if planned.live:
            record = version_record(run.registry, planned.live)
            serving = Retriever.load(run.registry.fetch(planned.live, "serving"))
            profile, recorded = Profile.model_validate(record.profile), record.evaluation
            window_days = record.settings.get("data", {}).get("window_days")
            data_checks = validate_data(log, serving, profile, window_days, settings)
            new_since = serving.histories.now if log.split.method == "time" else None
            del serving  # Two more models are about to be opened.
        evaluation = measure.evaluate(
            Retriever.load(evaluated), log, settings, live=live, new_since=new_since
        )
        decision = decide(evaluation, recorded, settings, data_checks, planned.live)
        run.update(evaluation=evaluation, verdict=decision)
        if not decision.promote:
            run.end("refused")
        write_text(verdict, decision.model_dump_json(indent=2))
        write_text(summary, markdown_summary(run.record))
        write_text(report, run.write_report())
        run.summary = f"{evaluation.users:,} test users, each against the whole catalogue"
    return logged_metrics(evaluation)
