"""`towerline run`: the whole pipeline on this machine."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from towerline.cli import options
from towerline.cli.options import DEFAULT_ROOT, err, load_request, out
from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.platforms.dag import RunRequest, load_pipeline
from towerline.registry import Registry, new_id
from towerline.steps import REFUSED
from towerline.storage import is_remote

if TYPE_CHECKING:
    from towerline.runs.record import RunRecord


class Seen(StrEnum):
    exclude = "exclude"
    allow = "allow"


_SEEN_HELP = "Whether lists may hold items that the user already had. By default, repeats decide."


def run(
    schema: options.SchemaFile = None,
    events: options.Events = None,
    users: options.Users = None,
    items: options.Items = None,
    root: options.Root = DEFAULT_ROOT,
    seen: Annotated[Seen | None, typer.Option(help=_SEEN_HELP)] = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    pipeline: options.PipelineFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Train, evaluate and publish a model here. With no data, use a generated example shop.

    Exits with 0 when the model went live or nothing had changed, 3 when the model was refused,
    and 1 when a step failed.
    """
    settings = Settings.load(config, [*(overrides or ()), *([f"seen={seen}"] if seen else ())])
    registry = Registry(root)
    request = load_request(schema, events, users, items, root, settings)
    request = replace(request, root=registry.storage.uri(), run_id=new_id())
    record, failure = _execute(request, pipeline, registry)
    shown = _record_with_metrics(registry, record)
    if as_json:
        print(json.dumps(_result(registry, record, shown)))
    if failure:
        raise TowerlineError(failure)
    _print_summary(registry, record, shown, as_json)
    if record.outcome == "refused":
        raise typer.Exit(REFUSED)


def _execute(request: RunRequest, file: Path | None, registry: Registry) -> tuple[RunRecord, str]:
    """Run the DAG. Returns its record, and the cause if a step failed."""
    from towerline.platforms import local
    from towerline.platforms.progress import StepDisplay
    from towerline.runs.liveness import hold_run_lock
    from towerline.steps.context import STOPPED, StepContext
    from towerline.steps.garbage_collection import ARTIFACTS_PREFIX

    pipeline = load_pipeline(file=file)
    folder = f"runs/{request.run_id}"
    # Writing the record first detects an unusable root before any work is done.
    StepContext(request.root, request.run_id).update()
    # Artifacts can be large, and the system's temporary folder is often small.
    beside_root = None if is_remote(request.root) else Path(registry.storage.uri(folder))
    with (
        TemporaryDirectory() as elsewhere,
        hold_run_lock(beside_root or Path(elsewhere)) as stopped,
    ):
        logs = (beside_root or Path(elsewhere)) / "logs"
        display = StepDisplay(err, logs)
        try:
            with TemporaryDirectory(prefix=ARTIFACTS_PREFIX, dir=beside_root) as scratch, display:
                parameters = request.parameters()
                succeeded = local.execute(pipeline, parameters, Path(scratch), logs, display)
        except KeyboardInterrupt:
            _close_record(request, display.step, "interrupted")
            raise
        except (OSError, TowerlineError) as error:
            # The artifacts are gone by now, so a full disk has room for the record.
            _close_record(request, display.step, str(error))
            raise
        finally:
            for log_file in [] if beside_root else logs.glob("*.log"):
                registry.storage.upload(log_file, f"{folder}/logs/{log_file.name}")
        if succeeded:
            return StepContext(request.root, request.run_id).record, ""
        cause = STOPPED if stopped.is_set() else display.cause
        record = _close_record(request, display.step, cause)
    if record.outcome == "refused":
        return record, ""
    log = registry.storage.uri(f"{folder}/logs/{display.step}.log")
    return record, f"{cause}\nThe step's log is {log}"


def _close_record(request: RunRequest, step: str, cause: str) -> RunRecord:
    """Mark the record as failed if it is still open, as after a step was killed."""
    from towerline.steps.context import StepContext

    stopped = StepContext(request.root, request.run_id)
    if stopped.record.outcome == "running":
        stopped.begin(step)
        stopped.end("failed", cause)
    return stopped.record


def _record_with_metrics(registry: Registry, record: RunRecord) -> RunRecord:
    """A skipped run has no metrics of its own, so it shows the live model's."""
    from towerline.steps.plan import version_record

    if record.outcome == "skipped" and record.live_version and not record.evaluation:
        return version_record(registry, record.live_version)
    return record


def _report(registry: Registry, record: RunRecord) -> str | None:
    return registry.storage.uri(f"runs/{record.id}/report.html") if record.evaluation else None


def _result(registry: Registry, record: RunRecord, shown: RunRecord) -> dict:
    return {
        "run": record.id,
        "outcome": record.outcome,
        "promoted": record.outcome == "promoted",
        "reason": record.why,
        "version": record.version,
        "live": registry.live_id(),
        "metrics": shown.evaluation.metrics if shown.evaluation else {},
        "baselines": shown.evaluation.baselines if shown.evaluation else {},
        "training": record.training,
        "seconds": record.seconds,
        "peak_memory_mb": record.peak_memory_mb,
        "report": _report(registry, shown),
    }


def _print_summary(registry: Registry, record: RunRecord, shown: RunRecord, as_json: bool) -> None:
    from towerline.runs.report.markdown import metrics_table

    console, uri = err if as_json else out, registry.storage.uri
    if shown.evaluation and shown.evaluation.metrics:
        console.print(metrics_table(shown.evaluation))
    style = {"promoted": "green", "refused": "red"}.get(record.outcome, "yellow")
    console.print(f"{record.label.capitalize()}. {record.why}", style=style)
    if record.verdict and not record.verdict.promote:
        console.print(f"The live model stays. {record.remedy}")
    live = registry.live_id()
    places = {
        "Live model": uri(f"versions/{live}") if live else None,
        "Report": _report(registry, shown),
        "Logs": uri(f"runs/{record.id}/logs"),
    }
    for name, place in places.items():
        if place:
            console.print(f"{name:<11}{place}", soft_wrap=True)
