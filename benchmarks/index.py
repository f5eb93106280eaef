"""The self-tuned index against FAISS HNSW32 and ScaNN, on a trained model's vectors.

    python -m benchmarks.index [--items 1000000] [--output FILE]

Every system gets the same item vectors and the same users' query vectors, searches for the best
100 in one batch on all cores, and is tuned to a recall of 0.97: the peers on the very queries
that are measured, Towerline on others. Towerline's build time includes its tuning, and the peers'
does not. Memory is the size of the saved index, vectors included.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import index_model
from benchmarks.index_peers import TARGET, Case, K
from benchmarks.peers.environments import Environment
from towerline import Retriever
from towerline.config.retrieval import IndexSettings
from towerline.index.index import Index
from towerline.index.item_sets import ItemSets
from towerline.index.keys import items_of
from towerline.index.tuning import tuned_index

SCANN = Environment("scann", ("scann==1.4.2",), python_version="3.13")
QUERIES = 2_000


def towerline(case: Case, other_queries: np.ndarray) -> dict[str, Any]:
    settings, own = IndexSettings(recall=TARGET, k=K), ItemSets.empty(len(other_queries))
    index, report = tuned_index(case.items, other_queries, own, settings, seed=0)
    index.save(saved := case.folder / "towerline")
    chosen = [report.structure, *(f"{name} {value}" for name, value in report.parameters.items())]
    return {
        "system": "Towerline",
        "settings": ", ".join(chosen),
        **case.measure(lambda queries: items_of(index.search(queries, K))),
        "build s": report.build_seconds,
        "memory MB": sum(file.stat().st_size for file in saved.iterdir()) / 1e6,
    }


def peer(python: Path | str, name: str, folder: Path) -> dict[str, Any]:
    command = [str(python), "-m", "benchmarks.index_peers", name, str(folder)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    index_model.add_options(parser, items=1_000_000, events=4_000_000, seconds=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = Retriever.load(index_model.trained_model(options, scratch, "index.recall=1"))
        users = np.random.default_rng(0).permutation(model.user_vectors)
        queries, others = np.split(users, [min(QUERIES, len(users) // 2)])
        exact = items_of(Index(model.item_vectors).search(queries, K))
        np.savez(scratch / "case.npz", items=model.item_vectors, queries=queries, exact=exact)
        rows = [
            towerline(Case(scratch), others),
            peer(sys.executable, "hnsw", scratch),
            peer(SCANN.python(), "scann", scratch),
        ]
        facts = {
            "items": len(model.item_ids),
            "dimensions": model.item_vectors.shape[1],
            "distinct items in the exact lists": len(np.unique(exact)),
            **{
                f"Towerline / {row['system']}": rows[0]["queries/s"] / row["queries/s"]
                for row in rows[1:]
            },
        }
    index_model.publish_figures(rows, facts, options.output)


if __name__ == "__main__":
    main()
