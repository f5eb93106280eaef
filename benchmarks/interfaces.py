"""The time of every command and public call, on a tiny shop and on a large one.

    python -m benchmarks.interfaces [--sizes tiny large] [--seed 17] [--keep FOLDER]

Training takes one epoch. A command is timed once, with its imports. So is a call that trains or
makes a file; one that gives a list is the median of several, for different users or items.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from requests import Session
from tabulate import tabulate

import towerline
from benchmarks.http_serving import serving
from towerline import Retriever, Schema, Settings
from towerline.data.example import Example, write_example
from towerline.evaluation import evaluate
from towerline.retrieval import Query

SIZES = {
    "tiny": {"users": 150, "items": 100, "events": 3_000},
    "large": {"users": 60_000, "items": 120_000, "events": 1_000_000},
}
REPEATS = 30
_PLATFORM = "--target kfp --image shop/recs:1 --root s3://shop/recs"
_REMOTE = f"{_PLATFORM} --host http://127.0.0.1:1 --schema schema.json --events s3://shop/events"
_RULES: dict[str, Any] = {"where": ["price<=40"], "max_per": {"department": 2}}
_TOWERLINE = [sys.executable, "-m", "towerline"]


class Timings(dict[str, float]):
    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[name] = time.perf_counter() - started
        print(f"{name}: {self[name]:.3f} s", file=sys.stderr)

    def median(self, name: str, call: Callable[[int], object]) -> None:
        times = []
        for number in range(REPEATS):
            started = time.perf_counter()
            call(number)
            times.append(time.perf_counter() - started)
        self[name] = float(np.median(times))

    def commands(self, folder: Path, lines: dict[str, str]) -> None:
        for name, line in lines.items():
            command = [*_TOWERLINE, *shlex.split(f"{name} {line}")]
            with self.of(f"towerline {name}"):
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{name} failed: {done.stderr}")


def subjects(model: Retriever) -> tuple[list[str], list[str]]:
    """Users who have events, and items that have sold."""
    rng = np.random.default_rng(0)
    users = rng.choice(np.flatnonzero(model.histories.lengths), REPEATS, replace=False)
    sold = np.flatnonzero(~model.ranker.unsold)
    return model.user_ids[users].tolist(), model.item_ids[rng.permutation(sold)[:50]].tolist()


def changed_items(shop: Example) -> tuple[pd.DataFrame, pd.DataFrame]:
    """New prices for a fifth of the items, and ten new items."""
    items = pd.read_parquet(shop.items)
    return items[["item_id"]][::5].assign(price=1), items[:10].assign(item_id=[*"abcdefghij"])


def time_commands(times: Timings, folder: Path, shop: Example) -> None:
    tables = "--events events.csv --users users.csv --items items.parquet"
    run = f"--schema schema.json {tables} --set training.epochs=1"
    times.commands(folder, {"--help": "", "init": f"{tables} --output proposed.json", "run": run})
    (user, *_), items = subjects(Retriever.load(folder / "towerline-runs"))
    for name, table in zip(("prices", "new"), changed_items(shop), strict=True):
        table.to_parquet(folder / f"{name}.parquet")
    lines = {
        "run --json": run,  # Nothing has changed, so this one is skipped.
        "recommend --user": user,
        "recommend --history": items[0],
        "recommend --explain": f"--user {user}",
        "recommend --all-users": "-o lists.parquet",
        "similar --item": items[0],
        "similar --all-items": "-o lists.parquet",
        "together --items": ",".join(items[:3]),
        "together --all-items": "-o lists.parquet",
        "rerank": f"--user {user} --items {','.join(items)}",
        "runs list": "",
        "runs show": "live",
        "runs compare": "live live",
        "runs index": "",
        "models list": "",
        "models export": "--output export",
        "models update-items": "--items prices.parquet",
        "models add-items": "--items new.parquet",
        "models rollback": "",
        "models promote": next((folder / "towerline-runs/versions").iterdir()).name,
        "models prune": "--keep 1",
        "forget": f"--user {user}",
        "eject": "ejected",
        "compile": "--target kfp --image shop/recs:1 -o pipeline.yaml",
        "submit --dry-run": _REMOTE,
        "schedule create --dry-run": f"{_REMOTE} --cron '0 3 * * *'",
        "deploy --dry-run": f"{_PLATFORM} --target kserve --namespace shop",
    }
    times.commands(folder, lines)


def time_requests(times: Timings, root: Path) -> None:
    users, items = subjects(Retriever.load(root))
    started = time.perf_counter()
    with serving(*_TOWERLINE, "serve", "--root", root, "--port") as (port, _), Session() as session:
        times["towerline serve, until ready"] = time.perf_counter() - started

        def post(route: str, **body: Any) -> None:
            session.post(f"http://127.0.0.1:{port}/{route}", json=body).raise_for_status()

        times.median("POST /recommend", lambda n: post("recommend", user=users[n]))
        times.median("POST /recommend, fresh", lambda n: post("recommend", history=[items[n]]))
        times.median("POST /similar", lambda n: post("similar", item=items[n]))
        times.median("POST /together", lambda n: post("together", items=items[n : n + 3]))
        times.median("POST /rerank", lambda n: post("rerank", user=users[n], items=items))
        times.median("POST /predict", lambda n: post("predict", instances=users))


def time_lists(times: Timings, folder: Path, shop: Example) -> None:
    with times.of("Retriever.load"):
        model = Retriever.load(folder / "towerline-runs")
    users, items = subjects(model)
    calls: dict[str, Callable[[int], object]] = {
        "recommend": lambda n: model.recommend(users[n]),
        "recommend, fresh": lambda n: model.recommend(Query(user=users[n], history=[items[n]])),
        "recommend, rules": lambda n: model.recommend(users[n], **_RULES),
        "recommend, explain": lambda n: model.recommend(users[n], explain=True),
        "similar": lambda n: model.similar(items[n]),
        "together": lambda n: model.together(items[n : n + 3]),
        "rerank": lambda n: model.rerank(users[n], items),
    }
    for name, call in calls.items():
        times.median(name, call)
    prices, new = changed_items(shop)
    with times.of("to_frame"):
        model.to_frame()
    with times.of("rank"):
        model.rank(model.user_ids, 100)
    with times.of("with_updates"):
        model.with_updates(prices)
    with times.of("with_items"):
        model.with_items(new)
    with times.of("save"):
        model.save(folder / "saved")


def time_training(times: Timings, folder: Path, shop: Example) -> None:
    from towerline import FeatureExtractor, Recommender, ingest

    schema, settings = Schema.load(shop.schema), Settings.load(overrides=["training.epochs=1"])
    events = pd.read_csv(shop.events)
    with times.of("towerline.train"):
        towerline.train(events, schema, shop.users, shop.items, settings, progress=False)
    with times.of("ingest"):
        log = ingest(schema, events, shop.users, shop.items, settings=settings)
    past = log.before_test()
    with times.of("FeatureExtractor.fit"):
        extractor = FeatureExtractor(schema).fit(past)
    with times.of("Recommender.train"):
        recommender = Recommender(extractor, settings).train(past)
    with times.of("Retriever.build"):
        model = Retriever.build(recommender, past)
    with times.of("evaluate"):
        evaluate(model, log, settings)
    with times.of("Recommender.refresh"):
        recommender.refresh(FeatureExtractor(schema).fit(log), log)


def measure(folder: Path, size: str, seed: int) -> Timings:
    shop, times = write_example(folder, **SIZES[size], seed=seed), Timings()
    time_commands(times, folder, shop)
    time_requests(times, folder / "towerline-runs")
    time_lists(times, folder, shop)
    time_training(times, folder, shop)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seed", type=int, default=17)
    parser.add_argument("--keep", type=Path, help="A new folder in which the shops and roots stay.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        times = {size: measure(folder / size, size, options.seed) for size in options.sizes}
    cells = pd.DataFrame(times).map(lambda s: f"{s:.1f} s" if s >= 0.1 else f"{1000 * s:.1f} ms")
    print(tabulate(cells, headers="keys", tablefmt="github"))


if __name__ == "__main__":
    main()
