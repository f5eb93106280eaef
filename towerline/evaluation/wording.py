"""How figures are named and written, the same in the terminal, the summary and the report."""

from datetime import UTC, datetime
from typing import Any

from towerline.evaluation.results import COVERAGE, HEADLINE, HEADLINE_K, Difference, Evaluation

_MEASURES = {"ndcg": "NDCG", "mrr": "MRR", "hit_rate": "Hit rate"}


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def metric_name(metric: str) -> str:
    measure, _, k = metric.partition("@")
    return f"{_MEASURES.get(measure, capitalised(measure))}@{k}"


def cut_offs(evaluation: Evaluation) -> list[int]:
    return sorted({int(metric.partition("@")[2]) for metric in evaluation.metrics})


def main_metrics(evaluation: Evaluation) -> list[str]:
    """The columns of every table of figures."""
    recalls = [f"recall@{k}" for k in sorted({HEADLINE_K, *cut_offs(evaluation)[-1:]})]
    return [HEADLINE, *recalls, f"mrr@{HEADLINE_K}", f"hit_rate@{HEADLINE_K}", COVERAGE]


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def signed(difference: Difference) -> str:
    return f"{difference.value:+.4f} ({difference.low:+.4f} to {difference.high:+.4f})"


def change(now: float | None, then: float | None) -> str:
    return f"{now / then - 1:+.1%}" if now is not None and then else "-"


def moment(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def scope(evaluation: Evaluation) -> str:
    """One sentence on what the figures were measured on."""
    if not evaluation.users:
        return "No test event could be scored, so there are no figures."
    seen = "left out" if evaluation.seen == "exclude" else "allowed"
    return (
        f"{evaluation.users:,} test users, each ranked against {evaluation.items:,} items; "
        f"items that a user already had are {seen}."
    )


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under keys like `model.dropout`."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
