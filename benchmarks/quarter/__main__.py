"""A quarter of daily runs on the generated shop, with a trouble every six days or so.

    python -m benchmarks.quarter [--seeds 0 1 2] [--command] [--keep FOLDER]

Nobody overrides the gate. After each run, the live serving model is scored on the week that really
follows, beside the first day's model. Exits with 1 if a broken export goes live, or if sound ones
are turned down twice in a row.
"""

import argparse
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from tabulate import tabulate

from benchmarks.quarter.runs import run_command, run_steps
from benchmarks.quarter.world import BROKEN, DAYS, World
from towerline import Retriever
from towerline.metrics import ranking_metrics
from towerline.registry import Registry
from towerline.runs.store import read_records


def ndcg(model: Retriever, events: pd.DataFrame) -> float:
    rows, users = pd.factorize(events["user_id"])
    items = model.item_ids.get_indexer(events["item_id"])
    wanted = csr_array((np.ones(len(rows)), (rows, items)), (len(users), len(model.item_ids)))
    return ranking_metrics(model.rank(users.tolist(), 10).items, wanted)["ndcg@10"].mean()


def simulate(folder: Path, seed: int, through_command: bool) -> pd.DataFrame:
    world, root, export = World(folder, seed), folder / "root", folder / "export.csv"
    registry, run = Registry(root), run_command if through_command else run_steps
    days, first = [], None
    for day in range(DAYS):
        trouble = world.trouble(day)
        world.export(day).to_csv(export, index=False)
        if trouble == "a killed step":
            run_command(root, world.shop, export, kill_in="refresh")
        else:
            run(root, world.shop, export)
        if trouble == "a rollback":  # The same export must then leave the rollback as it is.
            registry.rollback()
            run(root, world.shop, export)
        (record,) = read_records(registry, 1)
        live, following = Retriever.load(root), world.following(day)
        first = first or live
        figures = {"live": ndcg(live, following), "first": ndcg(first, following)}
        days.append({"trouble": trouble, "outcome": record.outcome, **figures})
        line = f"{trouble or '-'}: {record.label}, {figures['live']:.4f}. {record.why}"
        print(f"seed {seed}, day {day}, {line}", file=sys.stderr, flush=True)
    leftovers = [*root.glob("runs/*/artifacts-*"), *registry.storage.keys("checkpoints/")]
    return pd.DataFrame(days).assign(leftovers=len(leftovers))


def summary(days: pd.DataFrame) -> dict[str, Any]:
    broken = days["trouble"].isin(BROKEN)
    sound = days[~broken & (days["trouble"] != "a killed step")]
    turned_down = sound["outcome"].isin(["refused", "failed"])
    return {
        "promoted": (days["outcome"] == "promoted").sum(),
        "broken exports": broken.sum(),
        "broken, went live": (days["outcome"][broken] == "promoted").sum(),
        "sound, turned down": turned_down.sum(),
        "most in a row": max((len(list(run)) for no, run in groupby(turned_down) if no), default=0),
        "leftovers": days["leftovers"].max(),
        "live NDCG@10": days["live"].mean(),
        "worst day": days["live"].min(),
        "first model's": days["first"].mean(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--command", action="store_true", help="use `towerline run` every day")
    parser.add_argument("--keep", type=Path, help="a new folder in which the roots stay")
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / str(seed)
            rows.append({"seed": seed} | summary(simulate(folder, seed, options.command)))
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".4f"))
    return any(row["broken, went live"] or row["most in a row"] > 1 for row in rows)


if __name__ == "__main__":
    sys.exit(main())
