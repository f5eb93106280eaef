"""Evaluations and records made from per-user scores, for tests that need no trained model."""

from datetime import UTC, datetime, timedelta

import numpy as np

from towerline.config import Settings
from towerline.evaluation import Evaluation, decide
from towerline.evaluation.intervals import difference, estimate
from towerline.runs.record import RunRecord

MEASURES = ("ndcg@10", "recall@10", "mrr@10", "hit_rate@10")


def hits(rate, users=2000, seed=0):
    return (np.random.default_rng(seed).random(users) < rate).astype(float)


def evaluation_of(
    model, *, coverage=0.5, events=10_000, index_recall=1.0, seen="exclude", **rivals
):
    scores = {"model": model, **rivals}
    figures = {
        name: dict.fromkeys(MEASURES, values.mean()) | {"coverage@10": coverage}
        for name, values in scores.items()
    }
    index = {"structure": "Flat", "k": 100, "queries_per_second": 1e4, "build_seconds": 0.1}
    return Evaluation(
        seen=seen,
        input_events=events,
        items=500,
        split={"method": "random", "sizes": [8, 1, 1], "test_start": None},
        index=index | {"recall": index_recall, "tried": []},
        users=len(model),
        metrics=figures.pop("model"),
        live=figures.pop("live", None),
        baselines=figures,
        intervals={name: dict.fromkeys(MEASURES, estimate(v)) for name, v in scores.items()},
        differences={name: difference(model, values) for name, values in rivals.items()},
    )


def record_of(day, evaluation=None, live_record=None, **fields):
    started = datetime(2025, 3, 1, 3, tzinfo=UTC) + timedelta(days=day)
    if evaluation:
        verdict = decide(evaluation, live_record, Settings())
        outcome = "promoted" if verdict.promote else "refused"
        fields = {"evaluation": evaluation, "verdict": verdict, "outcome": outcome} | fields
    return RunRecord(id=f"{started:%Y%m%d-%H%M%S}-ab{day:02}", started=started, **fields)
