"""What each ingredient of the first stage is worth.

    python -m benchmarks.ablation DATA [--studies beauty retail/repeat]

Each row trains with one ingredient changed, and is scored on the last slice of the task's training
events, user by user beside the default. The task's own test events are never read.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.task import Task
from towerline import FeatureExtractor, Recommender, Retriever, Settings, ingest
from towerline.data import EventLog
from towerline.evaluation import evaluate
from towerline.features import query_batches
from towerline.features.batching import batches
from towerline.model import history, hyperparameters, towers, weights
from towerline.model.training import optimizer, procedures
from towerline.ranking.term_examples import TrainingSet


@dataclass(frozen=True)
class Variant:
    name: str
    settings: tuple[str, ...] = ()
    change: Callable[[], AbstractContextManager[Any]] = nullcontext
    item_features: bool = True
    refresh: bool = False


def changed(name: str, owner: object, attribute: str, value: object) -> Variant:
    return Variant(name, change=lambda: patch.object(owner, attribute, value))


def without(name: str, signal: str) -> Variant:
    """The terms are fitted with one signal blanked, so that it gets no weight."""

    def blanked(*arguments: Any) -> TrainingSet:
        found = whole(*arguments)
        found.signals[1 + [*found.trend, *found.repeat].index(signal)] = 0
        return found

    whole = TrainingSet.of
    return changed(name, TrainingSet, "of", blanked)


def _layout_without_seen(**layout: Any) -> batches.BatchLayout:
    return replace(batches.BatchLayout(**layout), exclude_seen=False)


def _no_gaps(histories: object, rows: object, events: np.ndarray, clock: str) -> np.ndarray:
    return (events >= 0).astype(np.int32)


@contextmanager
def _without_gaps() -> Iterator[None]:
    with (
        patch.object(batches, "time_gaps", _no_gaps),
        patch.object(query_batches, "time_gaps", _no_gaps),
    ):
        yield


def _noise(histories: object, n_items: int, dim: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((n_items, dim), np.float32)


USER_IDS = Variant("User ids added", ("model.use_user_ids=true",))
NOISY_START = changed("Item ids start as noise", weights, "spectral_vectors", _noise)
NO_MUON = changed("AdamW for the kernels too", optimizer, "is_kernel", lambda variable: False)
FULL_PACE = changed(
    "Temperature learned at full pace",
    hyperparameters,
    "TEMPERATURE_PACE_BY_HISTORY",
    {1: max(hyperparameters.TEMPERATURE_PACE_BY_HISTORY.values())},
)
VARIANTS = {
    "beauty": [
        Variant("No item features", item_features=False),
        changed("No sum of the history beside attention", history, "POOLED_WEIGHT", 1e-6),
        NO_MUON,
        changed("No offset for items in a history", towers, "INPUT_OFFSET_SCALE", 0),
        Variant("In-batch negatives", ("training.negatives=in_batch",)),
        Variant("Hard negatives mined", ("training.mine_hard_negatives=true",)),
        Variant("Refreshed on the validation events", refresh=True),
    ],
    "ml-1m": [
        changed("Seen items stay negatives", procedures, "BatchLayout", _layout_without_seen),
        USER_IDS,
        NO_MUON,
    ],
    "retail": [
        Variant("No trend or repeat term", ("model.use_terms=false",)),
        changed("Targets are the next row", batches, "LATER_VISIT_SHARE", 0),
        Variant("No time gaps", change=_without_gaps),
        USER_IDS,
    ],
    "retail/repeat": [
        without("The towers weigh the same on seen items", "affinity"),
        without("No weight for the mean user's score", "mean_affinity"),
    ],
    "gowalla": [NOISY_START, FULL_PACE, USER_IDS],
}
# Shorter than the defaults, so that the whole table takes minutes.
SHORTER = {
    "ml-1m": ("training.epochs=2",),
    "retail": ("training.epochs=3",),
    "retail/repeat": ("training.epochs=3",),
}


def train(task: Task, variant: Variant) -> tuple[Retriever, EventLog]:
    settings = Settings.load(
        None, [f"seen={task.seen}", "ranking.enabled=false", *variant.settings]
    )
    schema = task.schema
    if not variant.item_features:
        schema = schema.model_copy(update={"item": {schema.item_id: "id"}})
    tables = task.table_file("users"), task.table_file("items")
    log = ingest(schema, task.train, *tables, settings=settings)
    past = log.before_test()
    extractor = FeatureExtractor(schema).fit(past)
    with variant.change():
        model = Recommender(extractor, settings).train(past)
        retriever = Retriever.build(model, past)
    if variant.refresh:
        retriever = Retriever.build(model.refresh(extractor, past), past, terms=retriever.terms)
    return retriever, log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--studies", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args()
    print("| Data | Change | NDCG@10 | Against the default (95%) |\n|---|---|--:|---|")
    for name in options.studies:
        folder, _, task_name = name.partition("/")
        task, shorter = Task.load(options.data / folder, task_name), SHORTER.get(name, ())
        default, log = train(task, Variant("Default", shorter))
        figure = evaluate(default, log, Settings()).metrics["ndcg@10"]
        print(f"| {name} | None | {figure:.4f} | |", flush=True)
        for variant in VARIANTS[name]:
            retriever, log = train(task, replace(variant, settings=shorter + variant.settings))
            found = evaluate(retriever, log, Settings(), live=default)
            lead, figure = found.differences["live"], found.metrics["ndcg@10"]
            interval = f"{lead.value:+.4f} ({lead.low:+.4f} to {lead.high:+.4f})"
            print(f"| {name} | {variant.name} | {figure:.4f} | {interval} |", flush=True)


if __name__ == "__main__":
    main()
