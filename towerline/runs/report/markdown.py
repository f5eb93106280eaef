"""A run's figures in brief: for the terminal, and for the pipelines UI's Markdown and Metrics."""

import re

from rich import box
from rich.table import Column, Table
from rich.text import Text

from towerline.evaluation.results import HEADLINE, HEADLINE_K, MODEL, NAMES, Evaluation
from towerline.runs.record import RunRecord
from towerline.runs.report.wording import (
    capitalised,
    figure,
    main_metrics,
    metric_name,
    other_question,
    scope,
    signed,
)


def figures_table(evaluation: Evaluation) -> Table:
    """A row per metric and a column per system, with the best of each row in bold."""
    systems = evaluation.systems
    columns = [Column(NAMES[name], justify="right") for name in systems]
    other = f" {other_question(evaluation.other)}" if evaluation.other else ""
    table = Table(
        Column("", no_wrap=True),
        *columns,
        box=box.SIMPLE_HEAD,
        caption=scope(evaluation) + other,
        min_width=50,
    )
    table.caption_justify = "left"
    for metric in main_metrics(evaluation) if systems else ():
        values = [figures[metric] for figures in systems.values()]
        cells = [Text(figure(value), "bold" if value == max(values) else "") for value in values]
        table.add_row(metric_name(metric), *cells)
    return table


def markdown_summary(record: RunRecord) -> str:
    """The verdict and the main figures."""
    verdict, evaluation = record.verdict, record.evaluation
    parts = []
    if verdict:
        parts += [
            f"## Gate: {verdict.status}",
            *map(_as_text, filter(None, (verdict.reason, verdict.remedy))),
        ]
    if evaluation:
        parts.append(scope(evaluation))
    if evaluation and evaluation.users:
        parts += [_figures(evaluation), "### NDCG@10 by slice", _slices(evaluation)]
    if evaluation and evaluation.other:
        parts.append(other_question(evaluation.other))
    if evaluation and evaluation.context:
        gain = signed(evaluation.context.gain)
        parts.append(f"Given each test event's context, NDCG@10 changes by {gain}.")
    return "\n\n".join(parts) + "\n"


def logged_metrics(evaluation: Evaluation) -> dict[str, float]:
    """Flat, finite figures under names that stay the same from run to run."""
    logged = {metric: evaluation.metrics[metric] for metric in _shown(evaluation)}
    for rival, difference in evaluation.differences.items():
        logged[f"{rival}_{HEADLINE}"] = evaluation.systems[rival][HEADLINE]
        logged[f"{HEADLINE}_over_{rival}"] = difference.value
    for part in evaluation.slices:
        logged[f"{part.name.replace(' ', '_')}_{HEADLINE}"] = part.figures[MODEL][HEADLINE].value
    if other := evaluation.other:
        logged[f"{other.question.replace(' ', '_')}_{HEADLINE}"] = other.metrics[HEADLINE]
    if evaluation.context:
        recall = f"recall@{HEADLINE_K}"
        logged[f"event_{recall}_without_context"] = evaluation.context.without[recall]
        logged[f"event_{recall}_with_context"] = evaluation.context.given[recall]
    if evaluation.index_recall is not None:
        logged["index_recall"] = evaluation.index_recall
    return logged | {"test_users": evaluation.users, "events": evaluation.input_events}


def _as_text(sentence: str) -> str:
    """A reason can name the user's columns, which must not become Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>&|~]", r"\\\g<0>", " ".join(sentence.split()))


def _shown(evaluation: Evaluation) -> list[str]:
    return main_metrics(evaluation) if evaluation.users else []


def _figures(evaluation: Evaluation) -> str:
    metrics = main_metrics(evaluation)
    header = ["", *map(metric_name, metrics), "This model's lead in NDCG@10 (95% interval)"]
    rows = [
        [
            capitalised(NAMES[name]),
            *(figure(figures[metric]) for metric in metrics),
            "" if name == MODEL else signed(evaluation.differences[name]),
        ]
        for name, figures in evaluation.systems.items()
    ]
    return _table(header, rows)


def _slices(evaluation: Evaluation) -> str:
    header = ["", "Users", *(capitalised(NAMES[name]) for name in evaluation.systems)]
    rows = [
        [
            capitalised(part.name),
            f"{part.users:,}",
            *(figure(part.figures[name][HEADLINE].value) for name in evaluation.systems),
        ]
        for part in evaluation.slices
    ]
    return _table(header, rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
