"""`towerline runs`: what each run under a root did, failed and refused ones included."""

import json
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Column, Table
from rich.text import Text

from towerline.cli.options import DEFAULT_ROOT, AsJson, Root, out
from towerline.dates import moment
from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.record import RunRecord
from towerline.runs.report import formatting
from towerline.runs.report.markdown import logged_metrics, metrics_table
from towerline.runs.store import read_record, read_records, write_index

app = typer.Typer(help="List, show and compare runs.", no_args_is_help=True)

_ID_HELP = "An id from `towerline runs list`, any unique part of one, 'latest' or 'live'."
_STYLES = {"good": "green", "warning": "yellow", "bad": "red", "idle": "dim"}


@app.command("list")
def list_runs(
    root: Root = DEFAULT_ROOT,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest runs to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest runs, oldest first."""
    registry = Registry(root)
    runs, live = read_records(registry, limit), registry.live_id()
    if as_json:
        print(json.dumps({"live": live, "runs": [_summary(run) for run in runs]}))
        return
    if not runs:
        out.print(f"No runs under {registry.storage.uri()}.", soft_wrap=True)
        return
    table = _table(Column("run", no_wrap=True), "outcome", "NDCG@10", "best baseline", "")
    for run in runs:
        baseline = run.evaluation.baseline_headline if run.evaluation else None
        figures = map(formatting.format_metric, (run.headline, baseline))
        table.add_row(run.id, _outcome(run), *figures, "live" if run.id == live else "")
    out.print(table)


@app.command()
def show(
    run: Annotated[str, typer.Argument(help=_ID_HELP)] = "latest",
    root: Root = DEFAULT_ROOT,
    as_json: AsJson = False,
) -> None:
    """Show a run's outcome, the reason for it, and its metrics."""
    registry = Registry(root)
    record = _find(registry, run)
    if as_json:
        print(record.model_dump_json())
        return
    out.print(Text.assemble(f"Run {record.id}: ", _outcome(record)))
    out.print(f"{record.why} {record.remedy}".strip(), soft_wrap=True)
    if record.evaluation:
        out.print(metrics_table(record.evaluation))
    steps = (f"{step} {formatting.duration(seconds)}" for step, seconds in record.seconds.items())
    facts = {
        "Started": moment(record.started),
        "Events": record.source,
        "Steps": ", ".join(steps),
        "Report": record.evaluation and registry.storage.uri(f"runs/{record.id}/report.html"),
    }
    for name, fact in facts.items():
        if fact:
            out.print(f"{name:<8} {fact}", soft_wrap=True)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(help=_ID_HELP)],
    second: Annotated[str, typer.Argument(help="The run to set beside it.")] = "latest",
    root: Root = DEFAULT_ROOT,
    as_json: AsJson = False,
) -> None:
    """Set two runs side by side: metrics, times, and the settings that differ."""
    registry = Registry(root)
    one, other = _find(registry, first), _find(registry, second)
    figures = _side_by_side(_metrics(one), _metrics(other))
    chosen = _side_by_side(formatting.flattened(one.settings), formatting.flattened(other.settings))
    settings = {key: pair for key, pair in chosen.items() if pair[0] != pair[1]}
    same_data = one.profile.get("fingerprint", one.id) == other.profile.get("fingerprint", other.id)
    if as_json:
        found = {"figures": figures, "settings": settings, "same_data": same_data}
        print(json.dumps({"runs": [_summary(one), _summary(other)], **found}))
        return
    columns = [Column(name, justify="right", overflow="fold") for name in (one.id, other.id)]
    table = _table(Column(no_wrap=True), *columns, Column("change", justify="right"))
    table.add_row("outcome", _outcome(one), _outcome(other))
    for name, (then, now) in figures.items():
        write = formatting.format_metric if "@" in name else formatting.plain
        table.add_row(name, write(then), write(now), formatting.relative_change(now, then))
    for name, pair in settings.items():
        table.add_row(name, *map(json.dumps, pair))
    out.print(table)
    if not same_data:
        out.print("The runs read different data, so their figures come from different tests.")


@app.command()
def index(root: Root = DEFAULT_ROOT) -> None:
    """Write again the page that links the reports, and print where it is."""
    registry = Registry(root)
    _run_ids(registry)
    print(write_index(registry))


def _run_ids(registry: Registry) -> list[str]:
    if ids := registry.run_ids():
        return ids
    raise TowerlineError(f"there are no runs under {registry.storage.uri()}")


def _find(registry: Registry, name: str) -> RunRecord:
    ids = _run_ids(registry)
    wanted = registry.live_id() if name == "live" else ids[-1] if name == "latest" else name
    matches = [wanted] if wanted in ids else [one for one in ids if wanted and wanted in one]
    if len(matches) != 1:
        found = f"{len(matches)} runs match" if matches else "no run matches"
        raise TowerlineError(f"{found} '{name}' under {registry.storage.uri()}")
    return read_record(registry, str(matches[0]))


def _table(*columns: Column | str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _outcome(run: RunRecord) -> Text:
    return Text(run.label, _STYLES[formatting.severity(run)])


def _summary(run: RunRecord) -> dict[str, Any]:
    brief = run.model_dump(mode="json", include={"id", "started", "finished", "outcome", "version"})
    return brief | {"reason": run.why, "metrics": run.evaluation.metrics if run.evaluation else {}}


def _metrics(run: RunRecord) -> dict[str, float]:
    logged = logged_metrics(run.evaluation) if run.evaluation else {}
    levels = {name: value for name, value in logged.items() if "_over_" not in name}
    return levels | {"seconds": sum(run.seconds.values())}


def _side_by_side(one: dict[str, Any], other: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (one.get(key), other.get(key)) for key in one | other}
