"""The step that stores a version and makes it live."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.erasure.during_runs import erase_from_new_version
from towerline.evaluation.refresh_checks import fault_of
from towerline.registry import Lineage
from towerline.registry.item_updates import ItemUpdates
from towerline.retrieval import Retriever
from towerline.schema import ITEM
from towerline.steps.context import StepContext, refuse, step
from towerline.steps.garbage_collection import apply_retention
from towerline.steps.plan import RunPlan, write_text


def publish(*, plan: Path, evaluated: Path, serving: Path, report: Path) -> list[str]:
    """Check the refreshed model and publish both models. Returns the shards to score in bulk."""
    planned = RunPlan.load(plan)
    with step("publish", planned.root, planned.run_id) as run:
        if not (run.record.verdict and run.record.verdict.promote):
            refuse("publish", "The model has not passed the gate.")
        model = Retriever.load(serving)
        if fault := fault_of(model, Retriever.load(evaluated), planned.settings):
            run.end("refused", fault)
            run.write_report()
            refuse("publish", fault)
        if attributes := model.schema.attributes:
            # Kept beside the versions too, so that a rollback does not bring older stock back.
            stock = model.catalogue.columns.select([ITEM, *attributes]).filter(model.in_catalogue)
            ItemUpdates(run.registry.storage).record(stock, planned.lineage.started)
        went_live = _store(run, planned, {"evaluated": evaluated, "serving": serving}, report)
        run.update(version=planned.run_id)
        if went_live:
            run.write_file("report.html", report.read_text(encoding="utf-8"))
            run.end("promoted")
            run.summary = f"version {planned.run_id} is live"
        else:
            run.end(
                "published", "A run that read later data went live first; this version is kept."
            )
            write_text(report, run.write_report())
            run.summary = f"version {planned.run_id} is kept, and is not live"
        apply_retention(run.registry, planned.settings)
    bulk = planned.settings.bulk
    wanted = bulk.enabled and run.record.outcome == "promoted"
    return [str(shard) for shard in range(bulk.shards)] if wanted else []


def _store(run: StepContext, plan: RunPlan, models: dict[str, Path], report: Path) -> bool:
    """Publish the models, with a record and report that already say `promoted`."""
    record = run.record.model_copy(update={"outcome": "promoted", "version": plan.run_id})
    write_text(report, run.render_report(record))
    with TemporaryDirectory() as scratch:
        record_file = Path(scratch) / "record.json"
        write_text(record_file, record.model_dump_json(indent=2))
        parts = models | {"record.json": record_file, "report.html": report}
        erase = partial(erase_from_new_version, run.registry, plan.run_id)
        return run.registry.publish(plan.run_id, parts, _lineage(run, plan), erase)


def _lineage(run: StepContext, plan: RunPlan) -> Lineage:
    record = run.record
    assert record.evaluation and record.verdict
    warm = plan.lineage.warm_start_from if record.training.get("warm_start") else None
    learned = {"figures": record.evaluation.metrics, "status": record.verdict.status}
    return plan.lineage.model_copy(update=learned | {"warm_start_from": warm})
