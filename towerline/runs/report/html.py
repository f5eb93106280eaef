"""The HTML pages: one report per run, and an index of runs. Each is one file with no script."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from towerline.config import Settings
from towerline.dates import day, moment
from towerline.evaluation.results import HEADLINE, LIVE, MODEL, NAMES, Evaluation
from towerline.runs.record import RunRecord
from towerline.runs.report import formatting
from towerline.runs.report.charts import LineChart, line_chart

TREND_RUNS = 30


def html_report(record: RunRecord, earlier: Iterable[RunRecord] = ()) -> str:
    """The report of a run that ended at any step. `earlier` runs of its root give the trend."""
    evaluation, curve = record.evaluation, record.training.get("curve", [])
    before = [run for run in earlier if run.id != record.id and run.started <= record.started]
    trend = _scored([*before, record])[-TREND_RUNS:]
    return _render(
        "report.html",
        run=record,
        evaluation=evaluation,
        recall_chart=evaluation and _recall_chart(evaluation),
        loss_chart=line_chart({MODEL: _by_epoch(curve, "loss")}, from_zero=False),
        validation_chart=line_chart({MODEL: _by_epoch(curve, HEADLINE)}),
        trend=trend,
        trend_chart=_trend_chart(trend),
        changed_settings=_changed_settings(record),
    )


def index_page(records: Iterable[RunRecord]) -> str:
    """A page for ROOT/runs/ that lists the runs, newest first, and links their reports."""
    runs = sorted(records, key=lambda run: run.started)
    trend_chart = _trend_chart(_scored(runs)[-TREND_RUNS:])
    return _render("index.html", runs=runs[::-1], trend_chart=trend_chart)


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("towerline.runs.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        NAMES=NAMES, HEADLINE=HEADLINE, MODEL=MODEL, LIVE=LIVE, fmt=formatting
    )
    environment.filters.update(day=day, moment=moment)
    environment.filters.update(
        metric=formatting.format_metric, cap=formatting.capitalised, plain=formatting.plain
    )
    return environment


def _scored(runs: Iterable[RunRecord]) -> list[RunRecord]:
    return sorted((run for run in runs if run.headline is not None), key=lambda run: run.started)


def _by_epoch(curve: list[dict[str, float]], key: str) -> list[tuple[float, float]]:
    return [(point["epoch"], point[key]) for point in curve if point.get(key) is not None]


def _recall_chart(evaluation: Evaluation) -> LineChart | None:
    ks = formatting.cutoffs(evaluation)
    return line_chart(
        {
            name: [(k, metrics[f"recall@{k}"]) for k in ks]
            for name, metrics in evaluation.systems.items()
        }
    )


def _trend_chart(runs: Sequence[RunRecord]) -> LineChart | None:
    if len(runs) < 2:
        return None
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in NAMES}
    for place, run in enumerate(runs):
        for name, metrics in run.evaluation.systems.items() if run.evaluation else ():
            series[name].append((place, metrics[HEADLINE]))
    labelled = range(len(runs) - 1, -1, -(len(runs) // 5 + 1))
    form = "%H:%M" if runs[0].started.date() == runs[-1].started.date() else "%b %d"
    return line_chart(series, {place: runs[place].started.strftime(form) for place in labelled})


def _changed_settings(record: RunRecord) -> dict[str, Any]:
    defaults = formatting.flattened(Settings.load().model_dump(mode="json"))
    chosen = formatting.flattened(record.settings)
    return {key: value for key, value in chosen.items() if value != defaults.get(key)}
