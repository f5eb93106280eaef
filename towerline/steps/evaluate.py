"""The step that measures the new model and reaches a verdict."""

from pathlib import Path

from towerline import evaluation as judging
from towerline.data import EventLog
from towerline.evaluation.export import check_export
from towerline.retrieval import Retriever
from towerline.steps.plan import Plan, version_record, write_text
from towerline.steps.run import step


def evaluate(
    *, plan: Path, data: Path, evaluated: Path, verdict: Path, summary: Path, report: Path
) -> dict[str, float]:
    """Score the new model, the live one and the baselines on today's test events.

    A refusal does not fail this step: platforms show the artifacts only of steps that succeed.
    """
    planned = Plan.load(plan)
    with step("evaluate", planned.root, planned.run_id) as run:
        log, settings = EventLog(data), planned.settings
        live = planned.live_model(run.registry) if planned.comparable else None
        export, recorded, new_since = [], None, None
        if planned.live:
            record = version_record(run.registry, planned.live)
            serving = Retriever.load(run.registry.fetch(planned.live, "serving"))
            export, recorded = check_export(log, serving, record, settings), record.evaluation
            new_since = serving.histories.now if log.split.method == "time" else None
        evaluation = judging.evaluate(
            Retriever.load(evaluated), log, settings, live=live, new_since=new_since
        )
        decision = judging.decide(evaluation, recorded, settings, export, planned.live)
        run.update(evaluation=evaluation, verdict=decision)
        if not decision.promote:
            run.end("refused")
        write_text(verdict, decision.model_dump_json(indent=2))
        write_text(summary, judging.markdown_summary(run.record))
        write_text(report, run.report())
        run.summary = f"{evaluation.users:,} test users, each against the whole catalogue"
    return judging.logged_metrics(evaluation)
