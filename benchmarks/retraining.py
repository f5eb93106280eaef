"""Daily retraining, replayed over the last days of a log: warm start against cold start.

    python -m benchmarks.retraining DATA_FOLDER [--days 7] [--cold-every 1] [--output FILE]

The folder holds `schema.json` (with a timestamp), `events.csv.gz`, and maybe `users.csv.gz` and
`items.csv.gz`. Each day, the file at one path gains that day's events and `towerline run` runs on
one root. A model is then trained from scratch on the same data and compared, user by user, with
the warm one. Last, an export whose item column is shuffled is run, and should be refused.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from towerline.config import Settings
from towerline.platforms.dag import RunRequest
from towerline.registry import Registry
from towerline.runs.record import RunRecord
from towerline.runs.store import read_record
from towerline.schema import Schema

COLD_STEPS = {
    "ingest": ("plan", "data", "profile"),
    "fit_features": ("plan", "data", "features"),
    "train": ("plan", "data", "features", "model"),
    "train_ranker": ("plan", "data", "model", "terms"),
    "build_index": ("plan", "data", "model", "terms", "evaluated"),
    "evaluate": ("plan", "data", "evaluated", "verdict", "summary", "report"),
}


class Replay:
    def __init__(self, folder: Path, scratch: Path, overrides: list[str]) -> None:
        self.folder, self.scratch, self.overrides = folder, scratch, overrides
        self.schema = Schema.load(folder / "schema.json")
        self.root, self.export = scratch / "root", scratch / "events.csv"
        self.registry = Registry(self.root)
        files = {name: folder / f"{name}.csv.gz" for name in ("users", "items")}
        self.tables = {name: str(file) if file.exists() else "" for name, file in files.items()}

    def run(self, events: pd.DataFrame) -> tuple[int, RunRecord]:
        """The exit status and the record of `towerline run` on `events`."""
        events.to_csv(self.export, index=False)
        options = {"schema": self.folder / "schema.json", "events": self.export, "root": self.root}
        flags = [f"--{name}={value}" for name, value in (options | self.tables).items() if value]
        flags += [f"--set={override}" for override in self.overrides]
        command = [sys.executable, "-m", "towerline", "run", "--json", *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if done.returncode not in (0, 3):
            raise SystemExit("the run failed")
        return done.returncode, read_record(self.registry, json.loads(done.stdout)["run"])

    def cold(self) -> RunRecord:
        """Train from scratch on the latest export, with the live model as the rival."""
        work = self.scratch / "cold"
        shutil.rmtree(work, ignore_errors=True)
        root = shutil.copytree(self.root, work / "root")
        cold = ["retraining.warm_start=false", "retraining.skip_unchanged=false"]
        request = RunRequest(
            self.schema,
            str(self.export),
            root=str(root),
            settings=Settings.load(None, [*self.overrides, *cold]),
            run_id="cold",
            **self.tables,
        )
        for step, artifacts in COLD_STEPS.items():
            given = request.parameters() if step == "ingest" else {}
            given |= {name: str(work / name) for name in artifacts}
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
            command = [sys.executable, "-m", "towerline.steps", step, *flags]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return read_record(Registry(root), "cold")


def figures(day: pd.Timestamp, record: RunRecord) -> dict[str, Any]:
    assert record.evaluation
    return {
        "day": f"{day:%Y-%m-%d}",
        "events": record.profile["events"],
        "outcome": record.label,
        "start": "warm" if record.training["warm_start"] else "cold",
        "training s": round(record.training["seconds"], 1),
        "run s": round(sum(record.seconds.values())),
        "NDCG@10": record.evaluation.metrics["ndcg@10"],
    }


def against_cold(warm: RunRecord, cold: RunRecord) -> dict[str, Any]:
    assert cold.evaluation
    row = {
        "cold NDCG@10": cold.evaluation.metrics["ndcg@10"],
        "cold training s": round(cold.training["seconds"], 1),
        "share of time": round(warm.training["seconds"] / cold.training["seconds"], 2),
    }
    if warm.outcome == "promoted":  # else the rival was an earlier day's model
        lead = cold.evaluation.differences["live"]
        row["warm less cold (95%)"] = f"{-lead.value:+.4f} ({-lead.high:+.4f}, {-lead.low:+.4f})"
    return row


def replay(runs: Replay, days: int, cold_every: int) -> dict[str, Any]:
    events = pd.read_csv(runs.folder / "events.csv.gz", dtype=str, na_filter=False)
    times = events[runs.schema.timestamp]
    dates = (
        pd.to_datetime(times.astype(int), unit="s")
        if times.str.isdecimal().all()
        else pd.to_datetime(times)
    ).dt.floor("D")
    rows = []
    # Days without events are left out: their runs would only be skipped.
    for number, day in enumerate(dates.drop_duplicates().nlargest(days + 1)[::-1]):
        _, record = runs.run(events[dates <= day])
        rows.append(figures(day, record))
        if number and (days - number) % cold_every == 0:
            rows[-1] |= against_cold(record, runs.cold())
        print(rows[-1], file=sys.stderr)

    live, item = runs.registry.live_id(), runs.schema.item_id
    events[item] = np.random.default_rng(0).permutation(events[item])
    status, record = runs.run(events)
    stayed = runs.registry.live_id() == live
    return {"days": rows, "shuffled": {"exit": status, "live stayed": stayed, "why": record.why}}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--cold-every", type=int, default=1, help="counted back from the last day")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = Replay(arguments.folder, Path(scratch), arguments.set)
        result = replay(runs, arguments.days, arguments.cold_every)
    print(tabulate(result["days"], headers="keys", tablefmt="github", floatfmt=".4g"))
    print("\nWith the item column shuffled:", result["shuffled"])
    if arguments.output:
        arguments.output.write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
