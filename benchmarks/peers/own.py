"""Towerline's side of the benchmark: the whole command."""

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


def feature_seconds(task: Task, inputs: dict[str, str]) -> dict[str, float]:
    """In this process and without imports, as the peers' are taken."""
    from towerline import FeatureExtractor, ingest

    started = time.perf_counter()
    log = ingest(task.schema, **inputs, settings=Settings.load(None, ["split.method=none"]))
    ingested = time.perf_counter()
    FeatureExtractor(task.schema).fit(log).transform(log)
    return {"ingest": ingested - started, "features": time.perf_counter() - ingested}


def whole_run(task: Task, overrides: Sequence[str] = ()) -> Curve:
    """`towerline run`, timed from start to exit, and its lists for all users."""
    command = str(Path(sys.executable).with_name("towerline"))
    with _inputs(task) as inputs, tempfile.TemporaryDirectory() as scratch:
        root, lists = f"{scratch}/root", f"{scratch}/lists.parquet"
        flags = {**inputs, "schema": task.folder / "schema.json", "root": root, "seen": task.seen}
        run = [command, "run", *(f"--{name}={value}" for name, value in flags.items())]
        started = time.perf_counter()
        subprocess.run([*run, *(f"--set={one}" for one in overrides)], check=True)
        seconds = time.perf_counter() - started
        recommend = [command, "recommend", "--model", root, "--all-users", "--output", lists]
        subprocess.run([*recommend, "-k", str(LIST_LENGTH)], check=True)
        curve = Curve(step_seconds=feature_seconds(task, inputs))
        curve.add(Point(seconds=seconds, figures=task.score_table(pd.read_parquet(lists))))
    return curve


@contextmanager
def _inputs(task: Task) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        task.train.to_csv(f"{scratch}/events.csv", index=False)
        tables = {name: str(file) for name in ("users", "items") if (file := task.table_file(name))}
        yield {"events": f"{scratch}/events.csv", **tables}
