"""Ingest from PostgreSQL beside ingest of the same events from Parquet.

    python -m benchmarks.warehouse 20        # million events

The events are the generated shop's, in a server that this starts on loopback. Each ingest is a
process of its own, and the figures are medians. CPU time leaves the server's work out; wall time
includes waiting for it. Exits 1 if CPU time or memory is over 1.5 times Parquet's, or if the
fingerprints differ.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import postgres
from benchmarks.scale import generate

MOST_RATIO = 1.5


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def prepare(folder: Path, events: int, server: postgres.Server) -> None:
    generate(folder, str(events))
    table = pyarrow.csv.read_csv(folder / "events.csv")
    (folder / "events.csv").unlink()
    pq.write_table(table, folder / "events.parquet")
    server.load("events", table.to_reader(100_000))
    # Else the first reader pays for marking each row as committed.
    server.execute("VACUUM ANALYZE events")


def measure(folder: Path, events: str) -> tuple[Cost, str]:
    """What ingest costs, its imports aside, and the log's fingerprint."""
    from towerline.data import ingest
    from towerline.schema import Schema

    ids_only = {"user": {"user_id": "id"}, "item": {"item_id": "id"}}
    schema = Schema.load(folder / "schema.json").model_copy(update=ids_only)
    cpu, wall = time.process_time(), time.perf_counter()
    log = ingest(schema, events, into=folder / "log")
    unit = 1024**2 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    cost = Cost(time.process_time() - cpu, time.perf_counter() - wall, peak)
    return cost, log.profile.fingerprint


def in_new_process(job: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("millions", type=float, help="of events")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, postgres.server() as server:
        folder = Path(scratch)
        in_new_process(prepare, folder, round(options.millions * 1e6), server)
        os.environ["PGPASSWORD"] = server.password
        sources = (str(folder / "events.parquet"), f"{server.uri}?table=events")
        runs = [in_new_process(measure, folder, source) for source in sources * options.repeats]

    costs, fingerprints = zip(*runs, strict=True)
    parquet, warehouse = (
        Cost(*map(statistics.median, zip(*costs[first::2], strict=True))) for first in (0, 1)
    )
    ratio = Cost(*(ours / theirs for ours, theirs in zip(warehouse, parquet, strict=True)))
    print("| Source | CPU time | Wall time | Peak memory |\n|---|--:|--:|--:|")
    for name, cost in (("Parquet", parquet), ("PostgreSQL", warehouse)):
        print("| {} | {:.1f} s | {:.1f} s | {:,.0f} MB |".format(name, *cost))
    print("| Ratio | {:.2f} | {:.2f} | {:.2f} |".format(*ratio))
    goals = {
        "the same fingerprint": len(set(fingerprints)) == 1,
        f"at most {MOST_RATIO} times the CPU time": ratio.cpu_seconds <= MOST_RATIO,
        f"at most {MOST_RATIO} times the memory": ratio.megabytes <= MOST_RATIO,
    }
    missed = [goal for goal, met in goals.items() if not met]
    for goal in missed:
        print(f"Missed: {goal}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
