"""Lists for all users, seen items excluded: Towerline against RecTools' SASRec and implicit.

    python -m benchmarks.bulk DATA_FOLDER... [--output FILE]

All models have 64 dimensions, and each time is the best of three. The peers return their lists in
memory. Towerline opens its saved model and writes a Parquet file. The heads of its lists are stored
with the model, while SASRec does all its work on each call; so a second row has Towerline run its
query tower and both stages for all users.
"""

import argparse
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bulk_peers import best_seconds
from benchmarks.index_model import publish_figures
from benchmarks.peers.environments import IMPLICIT, RECTOOLS, Environment
from benchmarks.peers.others import CHECKOUT, rectools_settings, write_job
from benchmarks.task import Task
from towerline import FeatureExtractor, Recommender, Retriever, Settings, ingest
from towerline.features import Queries
from towerline.questions import NEXT_VISIT
from towerline.retrieval import Options
from towerline.retrieval.bulk import user_lists
from towerline.retrieval.list_files import write_blocks

LENGTHS = (10, 100)


def towerline(task: Task, scratch: Path, train_seconds: float) -> dict[str, list[float]]:
    budget = f"training.time_budget={train_seconds}"
    sizes = ["model.embedding_dim=64", "model.hidden_dims=[128]"]
    settings = Settings.load(overrides=[budget, *sizes, "seen=exclude"])
    tables = {name: task.table_file(name) for name in ("users", "items")}
    log = ingest(task.schema, task.train, **tables, settings=settings)
    extractor = FeatureExtractor(task.schema).fit(log)
    recommender = Recommender(extractor, settings).train(log)
    towers = (model := recommender.to_runtime()).towers
    terms = (retriever := Retriever.build(model, log, settings)).terms
    retriever.save(scratch / "stored")
    Retriever.build(model, log, settings, terms=terms, precompute=False).save(scratch / "bare")
    print(f"{task.name}: {terms.checks[NEXT_VISIT].finding}")

    def write(folder: str, k: int) -> None:
        model = Retriever.load(scratch / folder)
        write_blocks(
            user_lists(model.answerer, model.user_ids, k, Options()), scratch / "lists.parquet"
        )

    users = np.arange(len(extractor.user_ids_), dtype=np.int32)
    queries = Queries(users, extractor.user_features_, extractor.transform(log))
    encoding = best_seconds(lambda: towers.encode_users(queries))
    stored, bare = (
        [best_seconds(partial(write, folder, k)) for k in LENGTHS] for folder in ("stored", "bare")
    )
    return {"Towerline": stored, "Towerline, from scratch": [encoding + one for one in bare]}


def peer(environment: Environment, job: Path, **variables: str) -> list[float]:
    script = ["-m", "benchmarks.bulk_peers", environment.name, str(job), *map(str, LENGTHS)]
    output = subprocess.check_output(
        [str(environment.python()), *script], cwd=CHECKOUT, env=os.environ | variables
    )
    return json.loads(output.splitlines()[-1])


def compare(folder: Path, train_seconds: float) -> list[dict[str, Any]]:
    task = Task.load(folder)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_job(scratch, task, rectools_settings(task), cap=0)
        seconds = towerline(task, scratch, train_seconds)
        seconds["RecTools SASRec"] = sasrec = peer(RECTOOLS, scratch)
        # implicit asks for one BLAS thread, but its batched lists can gain from more.
        tries = peer(IMPLICIT, scratch), peer(IMPLICIT, scratch, OPENBLAS_NUM_THREADS="1")
        seconds["implicit ALS"] = np.min(tries, axis=0).tolist()
    return [
        {
            "data": folder.name,
            "k": k,
            "system": system,
            "seconds": times[place],
            "users/s": len(task.user_ids) / times[place],
            "times SASRec's speed": sasrec[place] / times[place],
        }
        for place, k in enumerate(LENGTHS)
        for system, times in seconds.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="Folders as in benchmarks/task.py.")
    parser.add_argument("--train-seconds", type=float, default=10)
    parser.add_argument("--output", type=Path, help="Also write the figures to this JSON file.")
    options = parser.parse_args()
    rows = [row for folder in options.data for row in compare(folder, options.train_seconds)]
    publish_figures(rows, {}, options.output)


if __name__ == "__main__":
    main()
