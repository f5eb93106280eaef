"""What rules cost a server, and what an update of the stock costs beside a run.

    python -m benchmarks.rules [--items 100000] [--events 1000000] [--root FOLDER]

A default run learns from a generated shop whose items have a stock, a brand and a margin. Eight
connections on loopback then ask for users' best ten, with and without rules, in alternating rounds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.http_load import load
from benchmarks.http_serving import serving, steady
from benchmarks.index_model import publish_figures
from towerline import Retriever
from towerline.data.example import SCHEMA, write_example

TOWERLINE = sys.executable, "-m", "towerline"
HOME: dict[str, Any] = {
    "where": ["in_stock=1"],
    "max_per": {"brand": 2},
    "boost": [{"where": ["margin>30"], "by": 1.5}],
}
UPDATED, ROUNDS = 20_000, 3


def timed(*words: Any) -> float:
    started = time.perf_counter()
    subprocess.run([*TOWERLINE, *map(str, words)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def run(root: Path, scratch: Path, items: int, events: int) -> None:
    shop, rng = write_example(scratch, users=events // 50, items=items, events=events), _rng()
    table = pd.read_parquet(shop.items)
    table["in_stock"], table["margin"] = (
        (rng.random(items) < 0.85) * 1,
        rng.integers(50, size=items),
    )
    # A brand keeps to one department, so caps bind often.
    table["brand"] = table["department"] + rng.integers(12, size=items).astype(str)
    table.to_parquet(shop.items)
    attributes = {"in_stock": "category", "brand": "category", "margin": "number"}
    shop.schema.write_text(json.dumps(SCHEMA | {"attributes": attributes}))
    inputs = [word for name, file in vars(shop).items() for word in (f"--{name}", file)]
    seconds = timed("run", *inputs, "--root", root, "--set", f"lists.home={json.dumps(HOME)}")
    (root / "seconds").write_text(str(seconds))


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=4, help="The length of each load.")
    parser.add_argument("--root", type=Path, help="Keep the run here, or reuse the one here.")
    options, rng = parser.parse_args(), _rng()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.root or Path(scratch, "root")
        if not root.exists():
            run(root, Path(scratch), options.items, options.events)
        model = Retriever.load(root)
        users = rng.choice(model.user_ids, 5_000)
        kinds: dict[str, Any] = {
            "plain": {},
            "a named list": {"list": "home"},
            "rules in the request": HOME,
        }
        bodies = {name: [{"user": user} | rules for user in users] for name, rules in kinds.items()}
        changed = rng.choice(model.item_ids, min(UPDATED, options.items), replace=False)
        stock = pd.DataFrame(
            {"item_id": changed, "in_stock": (rng.random(len(changed)) < 0.85) * 1}
        )
        stock.to_csv(file := Path(scratch, "stock.csv"), index=False)
        update = "models", "update-items", "--model", root, "--items", file

        with serving(*TOWERLINE, "serve", "--model", root, "--poll", 0.5, "--port") as (port, _):
            rounds = [
                {"request": name, **steady(port, asked, options.seconds)}
                for _ in range(ROUNDS)
                for name, asked in bodies.items()
            ]
            with ThreadPoolExecutor(1) as pool:
                updating = pool.submit(timed, *update)
                meanwhile = load(port, bodies["a named list"], 3 * options.seconds).figures()
                under_load = updating.result()
        seconds, of_run = timed(*update), float((root / "seconds").read_text())
    medians = pd.DataFrame(rounds).groupby("request", sort=False).median()
    medians["of plain"] = medians["requests/s"] / medians["requests/s"].iloc[0]
    rows = [*medians.reset_index().to_dict("records"), {"request": "during an update", **meanwhile}]
    facts = {
        "index": model.index_report.structure,
        "trees": bool(model.terms.trees),
        "seconds of a run": of_run,
        "seconds of an update": seconds,
        "seconds of an update under load": under_load,
        "run / update": of_run / seconds,
    }
    publish_figures(rows, facts, None)


if __name__ == "__main__":
    main()
