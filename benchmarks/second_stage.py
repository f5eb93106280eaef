"""What each candidate source and each group of signals is worth to the second stage.

    python -m benchmarks.second_stage DATA [--tasks beauty retail/repeat]

Towers are trained once for each task, and trees on the validation slice. Cells are the change in
NDCG@10 and recall@100 on the last slice of the task's training events, as the mean of three seeds
of the trees. The task's own test events are never read.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from tabulate import tabulate

from benchmarks.task import Task
from towerline import FeatureExtractor, Recommender, Settings, ingest
from towerline.data import TEST, VALIDATION
from towerline.questions import main_question
from towerline.ranking import examples as examples_module
from towerline.ranking.boosting import fit_trees, quality
from towerline.ranking.examples import MAX_QUERIES, Examples
from towerline.ranking.fitting import windows_of
from towerline.ranking.pool import Pool
from towerline.ranking.pool_signals import BELOW_BEST
from towerline.ranking.second_stage import starting_scores
from towerline.ranking.term_fitting import fit_weights
from towerline.ranking.trees import Trees

TASKS = "beauty", "beauty-by-time", "retail", "retail/repeat", "bol-sessions", "tafeng", "gowalla"
SOURCES = "own items", "co-visits", "neighbours", "lookalikes", "trending"
GROUPS = "co-visits", "neighbours", "content", "vectors", "item", "user"
SEEDS = range(3)


def pool_without(source: str) -> type[Pool]:
    class Smaller(Pool):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            del self.proposals[source]

    return Smaller


def total(tested: Examples, forests: Sequence[Trees]) -> np.ndarray:
    start = starting_scores(tested.signals)
    sums = [quality(tested, start + each.predict(tested.signals)).sum(axis=0) for each in forests]
    return np.mean(sums, axis=0)


def changes(task: Task) -> Iterator[tuple[str, np.ndarray]]:
    settings = Settings(seen=task.seen)
    tables = task.table_file("users"), task.table_file("items")
    log = ingest(task.schema, task.train, *tables, settings=settings)
    past, question = log.before_test(), main_question(log.split.sessions)
    model = Recommender(FeatureExtractor(log.schema).fit(past), settings).train(past).to_runtime()
    terms = fit_weights(model, past)
    training = Examples.concat(
        list(windows_of(model, terms, past, VALIDATION).examples(question, False))
    )
    test_window = windows_of(model, terms, log, TEST)

    def tested() -> Examples:
        with patch.multiple(examples_module, FEW_QUERIES=0, MOST_CHECKED=MAX_QUERIES):
            return Examples.concat(list(test_window.examples(question, scored=True)))

    def fitted(without: str) -> list[Trees]:
        signals = {
            name: values * (not name.startswith(f"{without}:"))
            for name, values in training.signals.items()
        }
        found = (fit_trees(replace(training, signals=signals), seed) for seed in SEEDS)
        return [trees for trees in found if trees]

    test, forests = tested(), fitted("nothing")
    whole = total(test, forests)
    yield "The second stage", quality(test, test.signals[BELOW_BEST]).sum(axis=0) / whole - 1
    for source in SOURCES:
        with patch.object(examples_module, "Pool", pool_without(source)):
            yield f"Source: {source}", total(tested(), forests) / whole - 1
    for group in GROUPS:
        used = any(name.startswith(f"{group}:") for name in forests[0].importance)
        yield f"Signals: {group}", total(test, fitted(group) if used else forests) / whole - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", default=TASKS, metavar="FOLDER[/TASK]")
    options = parser.parse_args()
    found: dict[str, list[np.ndarray]] = {}
    for name in options.tasks:
        folder, _, task_name = name.partition("/")
        for part, change in changes(Task.load(options.data / folder, task_name)):
            found.setdefault(part, []).append(100 * change)
    rows = [
        [part, *(f"{top:+.1f} / {depth:+.1f}" for top, depth in (*cells, np.mean(cells, axis=0)))]
        for part, cells in found.items()
    ]
    print(tabulate(rows, ["Without, in %", *options.tasks, "Mean"], "github"))


if __name__ == "__main__":
    main()
