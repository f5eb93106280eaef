"""Towerline's side of the benchmark: a curve from the Python API, and the whole command."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from benchmarks.peers.curves import Curve, Point
from benchmarks.task import LIST_LENGTH, Task
from towerline.config import Settings

PLAIN_FORM = (
    "model.use_ids=false",
    "model.use_history=false",
    "model.use_terms=false",
    "model.hidden_dims=[256,128]",
    "model.dropout=0.2",
    "training.negatives=in_batch",
)


def within_budgets(task: Task, budgets: Sequence[float], overrides: Sequence[str] = ()) -> Curve:
    """A new model for each time budget. Like the peers, it trains on all it is given."""
    from towerline import FeatureExtractor, Recommender, Retriever, ingest

    common = ["split.method=none", f"seen={task.seen}", *overrides]
    settings = Settings.load(overrides=common)
    curve = Curve(settings={"overrides": list(overrides), "budgets": list(budgets)})
    with _inputs(task) as inputs:
        started = time.perf_counter()
        log = ingest(task.schema, **inputs, settings=settings)
        ingested = time.perf_counter()
        extractor = FeatureExtractor(task.schema, settings.features).fit(log)
        extractor.transform(log)
    curve.step_seconds = {"ingest": ingested - started, "features": time.perf_counter() - ingested}

    for budget in sorted(budgets):
        settings = Settings.load(overrides=[*common, f"training.time_budget={budget}"])
        started = time.perf_counter()
        recommender = Recommender(extractor, settings).train(log)
        seconds = time.perf_counter() - started
        retriever = Retriever.build(recommender, log, settings)
        lists = retriever.rank(task.user_ids[task.tested_users], LIST_LENGTH).items
        codes = task.item_ids.get_indexer(retriever.item_ids)[lists]
        codes[lists < 0] = -1
        curve.add(Point(seconds=seconds, figures=task.score(codes)))
    return curve


def whole_run(task: Task) -> Curve:
    """`towerline run` with its defaults, timed from start to exit, and its lists for all users."""
    command = str(Path(sys.executable).with_name("towerline"))
    with _inputs(task) as inputs, tempfile.TemporaryDirectory() as scratch:
        root, lists = f"{scratch}/root", f"{scratch}/lists.parquet"
        flags = {**inputs, "schema": task.folder / "schema.json", "root": root, "seen": task.seen}
        run = [command, "run", "--json", *(f"--{name}={value}" for name, value in flags.items())]
        started = time.perf_counter()
        summary = json.loads(subprocess.run(run, check=True, stdout=subprocess.PIPE).stdout)
        seconds = time.perf_counter() - started
        recommend = [command, "recommend", "--model", root, "--all-users", "--output", lists]
        subprocess.run([*recommend, "-k", str(LIST_LENGTH)], check=True)
        curve = Curve(step_seconds=summary["seconds"])
        curve.add(Point(seconds=seconds, figures=task.score_table(pd.read_parquet(lists))))
    return curve


@contextmanager
def _inputs(task: Task) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        task.train.to_csv(f"{scratch}/events.csv", index=False)
        tables = {name: str(file) for name in ("users", "items") if (file := task.table_file(name))}
        yield {"events": f"{scratch}/events.csv", **tables}
