"""The step that measures the new model and reaches a verdict."""

from pathlib import Path

from towerline import evaluation as judging
from towerline.data import EventLog
from towerline.registry import Registry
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
        live = _live_with_todays_histories(planned, run.registry, log)
        evaluation = judging.evaluate(Retriever.load(evaluated), log, settings, live=live)
        recorded = version_record(run.registry, planned.live).evaluation if planned.live else None
        decision = judging.decide(evaluation, recorded, settings)
        run.update(evaluation=evaluation, verdict=decision)
        if not decision.promote:
            run.end("refused")
        write_text(verdict, decision.model_dump_json(indent=2))
        write_text(summary, judging.markdown_summary(run.record))
        write_text(report, run.report())
        run.summary = f"{evaluation.users:,} test users, each against the whole catalogue"
    return judging.logged_metrics(evaluation)


def _live_with_todays_histories(plan: Plan, registry: Registry, log: EventLog) -> Retriever | None:
    if not plan.comparable:
        return None
    live = plan.live_model(registry)
    # Its repeat term means nothing under the other rule for seen items, so it is then refitted.
    terms = live.terms if live.seen == log.seen else None
    return Retriever.build(live.recommender, log.before_test(), plan.settings, terms=terms)
