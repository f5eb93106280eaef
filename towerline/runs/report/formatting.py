"""Formatting of metrics and outcomes, shared by the terminal, the summary and the report."""

from typing import Any

from towerline.evaluation.results import (
    COVERAGE,
    HEADLINE,
    HEADLINE_K,
    LIVE,
    NAMES,
    Comparison,
    Difference,
    Evaluation,
    Stages,
)
from towerline.questions import NEXT_EVENT
from towerline.runs.record import RunRecord

_METRIC_LABELS = {"ndcg": "NDCG", "mrr": "MRR", "hit_rate": "Hit rate"}


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def metric_name(metric: str) -> str:
    measure, _, k = metric.partition("@")
    return f"{_METRIC_LABELS.get(measure, capitalised(measure))}@{k}"


def cutoffs(evaluation: Comparison) -> list[int]:
    return sorted({int(metric.partition("@")[2]) for metric in evaluation.metrics})


def main_metrics(evaluation: Comparison) -> list[str]:
    """The metrics that every table shows."""
    recalls = [f"recall@{k}" for k in sorted({HEADLINE_K, *cutoffs(evaluation)[-1:]})]
    return [HEADLINE, *recalls, f"mrr@{HEADLINE_K}", f"hit_rate@{HEADLINE_K}", COVERAGE]


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def format_difference(difference: Difference) -> str:
    return f"{difference.value:+.4f} ({difference.low:+.4f} to {difference.high:+.4f})"


def relative_change(now: float | None, then: float | None) -> str:
    return f"{now / then - 1:+.1%}" if now is not None and then else "-"


def describe_question(comparison: Comparison) -> str:
    if comparison.question == NEXT_EVENT:
        return "each asked for their last event, given the earlier ones as fresh events"
    return "each asked for their next visits"


def scope(evaluation: Evaluation) -> str:
    """One sentence on the users and items that the metrics cover."""
    if not evaluation.users:
        return "No test event could be scored, so there are no figures."
    seen = "left out" if evaluation.seen == "exclude" else "allowed"
    return (
        f"{evaluation.users:,} test users, {describe_question(evaluation)}, "
        f"among {evaluation.items:,} items; items that a user already had are {seen}."
    )


def describe_other_question(other: Comparison) -> str:
    """One sentence on the results of the secondary evaluation task."""
    comparators = [name for name in (LIVE, other.best_baseline) if name and name in other.systems]
    scores = ", ".join(
        f"{NAMES[name]} {format_metric(other.systems[name][HEADLINE])}" for name in comparators
    )
    return (
        f"{counted(other.users, 'test user')}, {describe_question(other)}: NDCG@10 "
        f"{format_metric(other.metrics[HEADLINE])}, against {scores}."
    )


def describe_stages(stages: Stages) -> str:
    text = f"{capitalised(stages.check.finding)}."
    if not stages.gain:
        return text
    return (
        f"{text} On the test events the towers alone have NDCG@10 "
        f"{format_metric(stages.first[HEADLINE])}, and the trees add "
        f"{format_difference(stages.gain)}."
    )


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under keys like `model.dropout`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def plain(value: Any) -> str:
    """Any stored value, formatted for display."""
    if value is None:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def title(run: RunRecord) -> str:
    """The outcome as a headline. The evaluate step's report is written before the run ends."""
    if run.verdict and not run.verdict.promote:
        return "Refused by the gate"
    if run.verdict and run.outcome in ("running", "promoted"):
        text = "Went live" if run.outcome == "promoted" else "Cleared to go live"
        return text if run.verdict.status == "passed" else f"{text} ({run.verdict.status})"
    return "Published, but not live" if run.outcome == "published" else capitalised(run.label)


def severity(run: RunRecord) -> str:
    """How an outcome is coloured: good, warning, bad or idle."""
    if run.outcome in ("refused", "failed") or (run.verdict and not run.verdict.promote):
        return "bad"
    if run.outcome == "skipped" or not run.verdict:
        return "idle"
    return "warning" if run.outcome == "published" or run.verdict.status != "passed" else "good"
