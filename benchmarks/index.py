"""The self-tuned index against ScaNN and FAISS HNSW32, on trained models' vectors.

    python -m benchmarks.index [DATA_FOLDER...] [--items 1000000] [--models FOLDER] [--output FILE]

The cases are a generated shop of `--items` items, and each data set as it is. Every system gets the
same vectors and threads, and searches for the best 100 of 2,000 users in one batch. Towerline tunes
itself to a recall of 0.97 on other users. The peers are tuned to the recall that it then reaches,
on the very queries that are measured. The systems take turns at being timed, and figures are
medians. Towerline's build time includes its tuning, and a peer's is that of its best build alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.index_cases import cases, kept
from benchmarks.index_model import publish_figures
from benchmarks.index_peers import Case, K
from benchmarks.peers.environments import SCANN
from towerline.config.retrieval import IndexSettings
from towerline.index.index import Index
from towerline.index.item_sets import ItemSets
from towerline.index.keys import items_of, scores_of
from towerline.index.tuning import tuned_index
from towerline.threads import core_count

QUERIES, TARGET, ROUNDS = 2_000, 0.97, 11
PEERS = {"scann": "ScaNN", "hnsw": "FAISS HNSW32"}
Row = dict[str, Any]
System = tuple[Row, Callable[[], dict[str, float]]]
"""Its figures so far, and a function that times it once."""


def towerline(case: Case, other_queries: np.ndarray, scratch: Path) -> System:
    settings = IndexSettings(recall=TARGET, k=K, exact_below=0)
    nothing = ItemSets.empty(len(other_queries))
    index, report = tuned_index(case.items, other_queries, nothing, settings, seed=0)
    index.save(saved := scratch / "towerline")
    chosen = [report.structure, *(f"{name} {value}" for name, value in report.parameters.items())]

    def search(queries: np.ndarray) -> np.ndarray:
        return items_of(index.search(queries, K))

    figures = {
        "settings": ", ".join(chosen),
        "build s": report.build_seconds,
        "size MB": sum(file.stat().st_size for file in saved.iterdir()) / 1e6,
        "recall": case.recall(search),
    }
    return figures, lambda: case.timing(search)


@contextmanager
def peer(name: str, scratch: Path, recall: float, threads: int) -> Iterator[System]:
    python = SCANN.python() if name == "scann" else sys.executable
    command = [python, "-m", "benchmarks.index_peers", name, scratch, recall, threads]
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[1],
        # NumPy only checks recall there, and its waiting threads would take CPU time.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    ) as process:

        def answer() -> Row:
            assert process.stdout
            return json.loads(process.stdout.readline() or sys.exit(f"{PEERS[name]} failed"))

        def timing() -> Row:
            print(file=process.stdin, flush=True)
            return answer()

        yield answer(), timing


def compare(
    items: np.ndarray, users: np.ndarray, peers: list[str], threads: int
) -> tuple[list[Row], str]:
    """A row for each system, and a description of the case."""
    users = np.random.default_rng(0).permutation(users)
    queries, others = np.split(users, [min(QUERIES, len(users) // 2)])
    exact = Index(items).search(queries, K)
    case = Case(items, queries, scores_of(exact[:, -1]))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(scratch / "case.npz", **vars(case))
        systems = {"Towerline": towerline(case, others, scratch)}
        recall = max(systems["Towerline"][0]["recall"], TARGET)
        for name in peers:
            systems[PEERS[name]] = stack.enter_context(peer(name, scratch, recall, threads))
        rounds = [{name: timing() for name, (_, timing) in systems.items()} for _ in range(ROUNDS)]

    rows = []
    for name, (figures, _) in systems.items():
        row = {"system": name, **figures, "recall": f"{figures['recall']:.4f}"}
        row |= {key: np.median([one[name][key] for one in rounds]) for key in rounds[0][name]}
        ratios = [one["Towerline"]["queries/s"] / one[name]["queries/s"] for one in rounds]
        if min(figures["recall"], systems["Towerline"][0]["recall"]) < recall:
            row["Towerline / this"] = "none: recall missed"
        elif name != "Towerline":
            low, middle, high = np.quantile(ratios, [0, 0.5, 1])
            row["Towerline / this"] = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        rows.append(row)
    listed = len(np.unique(items_of(exact)))
    return rows, (
        f"{len(items):,} items of {items.shape[1]} dimensions; "
        f"{listed:,} distinct ones in the {exact.size:,} places of the exact lists"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*", help="Folders as in benchmarks/task.py.")
    parser.add_argument("--items", type=int, default=1_000_000, help="0 skips the generated shop.")
    parser.add_argument("--models", type=Path, help="Keep the vectors here, or reuse those here.")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--threads", type=int, default=core_count())
    parser.add_argument("--output", type=Path, help="Also write the figures to this JSON file.")
    options = parser.parse_args()
    rows, facts = [], {"threads": options.threads}
    with tempfile.TemporaryDirectory() as scratch:
        for name, train in cases(options.items, options.data).items():
            items, users = kept(Path(options.models or scratch) / f"{name}.npz", train)
            with threadpool_limits(options.threads):
                of_case, facts[name] = compare(items, users, options.peers, options.threads)
            rows += [{"case": name, **row} for row in of_case]
    publish_figures(rows, facts, options.output)


if __name__ == "__main__":
    main()
