"""A run's metrics in brief: for the terminal, and for the pipelines UI's Markdown and Metrics."""

import re

from rich import box
from rich.table import Column, Table
from rich.text import Text

from towerline.evaluation.results import HEADLINE, HEADLINE_K, MODEL, NAMES, Evaluation
from towerline.runs.record import RunRecord
from towerline.runs.report.formatting import (
    capitalised,
    describe_other_question,
    describe_stages,
    format_difference,
    format_metric,
    main_metrics,
    metric_name,
    scope,
)


def metrics_table(evaluation: Evaluation) -> Table:
    """A row per metric and a column per system, with the best of each row in bold."""
    systems = evaluation.systems
    columns = [Column(NAMES[name], justify="right") for name in systems]
    other = f" {describe_other_question(evaluation.other)}" if evaluation.other else ""
    table = Table(
        Column("", no_wrap=True),
        *columns,
        box=box.SIMPLE_HEAD,
        caption=scope(evaluation) + other,
        min_width=50,
    )
    table.caption_justify = "left"
    for metric in main_metrics(evaluation) if systems else ():
        values = [metrics[metric] for metrics in systems.values()]
        cells = [
            Text(format_metric(value), "bold" if value == max(values) else "") for value in values
        ]
        table.add_row(metric_name(metric), *cells)
    return table


def markdown_summary(record: RunRecord) -> str:
    """The verdict and the main metrics."""
    verdict, evaluation = record.verdict, record.evaluation
    parts = []
    if verdict:
        parts += [
            f"## Gate: {verdict.status}",
            *map(_escaped, filter(None, (verdict.reason, verdict.remedy))),
        ]
    if evaluation:
        parts.append(scope(evaluation))
    if evaluation and evaluation.users:
        parts += [_metrics(evaluation), "### NDCG@10 by slice", _slices(evaluation)]
    if evaluation and evaluation.stages:
        parts.append(describe_stages(evaluation.stages))
    if evaluation and evaluation.other:
        parts.append(describe_other_question(evaluation.other))
    if evaluation and evaluation.context:
        gain = format_difference(evaluation.context.gain)
        parts.append(f"Given each test event's context, NDCG@10 changes by {gain}.")
    return "\n\n".join(parts) + "\n"


def logged_metrics(evaluation: Evaluation) -> dict[str, float]:
    """Flat, finite metrics under names that stay the same from run to run."""
    logged = {metric: evaluation.metrics[metric] for metric in _shown(evaluation)}
    for comparator, difference in evaluation.differences.items():
        logged[f"{comparator}_{HEADLINE}"] = evaluation.systems[comparator][HEADLINE]
        logged[f"{HEADLINE}_over_{comparator}"] = difference.value
    for part in evaluation.slices:
        logged[f"{part.name.replace(' ', '_')}_{HEADLINE}"] = part.figures[MODEL][HEADLINE].value
    if (stages := evaluation.stages) and stages.first:
        logged[f"first_stage_{HEADLINE}"] = stages.first[HEADLINE]
    if other := evaluation.other:
        logged[f"{other.question.replace(' ', '_')}_{HEADLINE}"] = other.metrics[HEADLINE]
    if evaluation.context:
        recall = f"recall@{HEADLINE_K}"
        logged[f"event_{recall}_without_context"] = evaluation.context.without[recall]
        logged[f"event_{recall}_with_context"] = evaluation.context.given[recall]
    if evaluation.index_recall is not None:
        logged["index_recall"] = evaluation.index_recall
    return logged | {"test_users": evaluation.users, "events": evaluation.input_events}


def _escaped(sentence: str) -> str:
    """A reason can name the user's columns, which must not become Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>&|~]", r"\\\g<0>", " ".join(sentence.split()))


def _shown(evaluation: Evaluation) -> list[str]:
    return main_metrics(evaluation) if evaluation.users else []


def _metrics(evaluation: Evaluation) -> str:
    names = main_metrics(evaluation)
    header = ["", *map(metric_name, names), "This model's lead in NDCG@10 (95% interval)"]
    rows = [
        [
            capitalised(NAMES[name]),
            *(format_metric(metrics[metric]) for metric in names),
            "" if name == MODEL else format_difference(evaluation.differences[name]),
        ]
        for name, metrics in evaluation.systems.items()
    ]
    return _table(header, rows)


def _slices(evaluation: Evaluation) -> str:
    header = ["", "Users", *(capitalised(NAMES[name]) for name in evaluation.systems)]
    rows = [
        [
            capitalised(part.name),
            f"{part.users:,}",
            *(format_metric(part.figures[name][HEADLINE].value) for name in evaluation.systems),
        ]
        for part in evaluation.slices
    ]
    return _table(header, rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
