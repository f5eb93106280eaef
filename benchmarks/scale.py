"""How time and memory grow with the log, and how ingest compares with plain pandas.

    python -m benchmarks.scale                     # 2 and 20 million events, both parts
    python -m benchmarks.scale --part ingest --events 2000000

Logs come from the generated shop, with one user and one item for every 20 events. Each
measurement is a process of its own, timed with its imports. Exits 1 if a goal is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EVENTS_PER_ID = 20
MOST_GROWTH = 1.2
"""How much faster than the log a step's time may grow: 12-fold for ten times the events."""
MOST_MEGABYTES = 6_000
LEAST_RATIO = 2
MODULE = [sys.executable, "-m", "benchmarks.scale"]


def generate(folder: Path, events: str) -> None:
    from towerline.data.example import write_example

    ids = int(events) // EVENTS_PER_ID
    write_example(folder, users=ids, items=ids, events=int(events))


def with_pandas(folder: Path) -> None:
    """Read the event file, sort it, and turn its text columns into codes."""
    import pandas as pd
    from sklearn.preprocessing import OrdinalEncoder

    events = pd.read_csv(folder / "events.csv", parse_dates=["timestamp"])
    events = events.sort_values(["user_id", "timestamp"])
    OrdinalEncoder().fit_transform(events[["user_id", "item_id", "event_type", "device"]])


def with_towerline(folder: Path) -> None:
    """The same from the same file, with all of ingest's checks, its split and its profile."""
    from towerline.data import ingest
    from towerline.features.extractor import FeatureExtractor
    from towerline.schema import Schema

    ids_only = {"user": {"user_id": "id"}, "item": {"item_id": "id"}}
    schema = Schema.load(folder / "schema.json").model_copy(update=ids_only)
    log = ingest(schema, folder / "events.csv")
    extractor = FeatureExtractor(schema).fit(log)
    extractor.transform(log)
    extractor.transform_contexts(log)


JOBS = {"generate": generate, "pandas": with_pandas, "towerline": with_towerline}


def measure(*job: object) -> tuple[float, float]:
    """The wall seconds and peak megabytes of a job in a new process."""
    start = time.perf_counter()
    process = subprocess.Popen([*MODULE, "--job", *map(str, job)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the job {job[0]} failed")
    unit = 1024**2 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss / unit


def compare_ingest(shops: dict[int, Path]) -> list[str]:
    """Print ingest plus features beside pandas. Returns the goals missed."""
    print("| Events | pandas | Towerline | Speed | Memory |\n|---|---|---|---|---|")
    missed = []
    for events, folder in shops.items():
        theirs, ours = measure("pandas", folder), measure("towerline", folder)
        speed, memory = theirs[0] / ours[0], ours[1] / theirs[1]
        cells = " | ".join(f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in (theirs, ours))
        print(f"| {events:,} | {cells} | {speed:.1f}x | {memory:.2f}x |", flush=True)
        if speed < LEAST_RATIO:
            missed.append(f"at {events:,} events, ingest is only {speed:.1f} times as fast")
        if memory > 1 / LEAST_RATIO:
            missed.append(f"at {events:,} events, ingest takes {memory:.2f} of pandas' memory")
    return missed


def run_pipeline(folder: Path) -> dict:
    files = {"schema": "json", "events": "csv", "users": "csv", "items": "parquet"}
    flags = [f"--{name}={folder / name}.{suffix}" for name, suffix in files.items()]
    command = [sys.executable, "-m", "towerline", "run", *flags, f"--root={folder / 'root'}"]
    command += ["--set=training.epochs=1", "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare_steps(shops: dict[int, Path]) -> list[str]:
    """Print each step's time and memory at each size. Returns the goals missed."""
    runs = {events: run_pipeline(folder) for events, folder in shops.items()}
    for run in runs.values():
        run["seconds"]["all steps"] = sum(run["seconds"].values())
        run["peak_memory_mb"]["all steps"] = max(run["peak_memory_mb"].values())
    small, large = min(runs), max(runs)
    print(f"| Step | {' | '.join(f'{events:,} events' for events in runs)} | Growth |")
    print("|---" * (len(runs) + 2) + "|")
    missed = []
    for step, seconds in runs[small]["seconds"].items():
        figures = [(run["seconds"][step], run["peak_memory_mb"][step]) for run in runs.values()]
        cells = " | ".join(f"{took:.1f} s, {peak:,.0f} MB" for took, peak in figures)
        # A step that takes under a second is too short to give a ratio.
        growth = runs[large]["seconds"][step] / max(seconds, 1)
        print(f"| {step} | {cells} | {growth:.1f}x |")
        if growth > MOST_GROWTH * large / small:
            missed.append(f"the time of {step} grows {growth:.1f}-fold")
        if (peak := max(peak for _, peak in figures)) > MOST_MEGABYTES:
            missed.append(f"{step} takes {peak:,.0f} MB")
    return missed


def main() -> int:
    parts = {"ingest": compare_ingest, "steps": compare_steps}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--part", choices=parts, help="by default, both")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        name, folder, *rest = options.job
        JOBS[name](Path(folder), *rest)  # type: ignore[operator]
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        shops = {events: Path(scratch, str(events)) for events in options.events}
        for events, folder in shops.items():
            measure("generate", folder, events)
        chosen = [options.part] if options.part else parts
        missed = [goal for part in chosen for goal in parts[part](shops)]
    for goal in missed:
        print(f"Missed: {goal}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
