"""Times one peer's lists for all users, in the peer's environment.

    python -m benchmarks.bulk_peers rectools|implicit JOB_FOLDER K...

The time to recommend does not depend on how well a model is trained, so training is brief.
"""

import json
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.job import Job


def best_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def rectools(job: Job) -> Callable[[int], object]:
    from pytorch_lightning import Callback

    from benchmarks.peers.rectools_sasrec import build_dataset, build_model

    class FewSteps(Callback):
        def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
            trainer.should_stop = trainer.global_step >= 20

    dataset = build_dataset(job)
    model = build_model(job.settings, FewSteps()).fit(dataset)
    users = dataset.user_id_map.external_ids
    return lambda k: model.recommend(users, dataset, k, True, on_unsupported_targets="ignore")


def implicit(job: Job) -> Callable[[int], object]:
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    events = job.events
    counts = csr_matrix((np.ones(len(events), np.float32), (events["user"], events["item"])))
    model = AlternatingLeastSquares(job.settings["n_factors"], iterations=1, random_state=0)
    model.fit(counts, show_progress=False)
    return lambda k: model.recommend(np.arange(job.n_users), counts, k, True)


if __name__ == "__main__":
    recommend = {"rectools": rectools, "implicit": implicit}[sys.argv[1]](Job(Path(sys.argv[2])))
    seconds = [best_seconds(partial(recommend, int(k))) for k in sys.argv[3:]]
    print(f"\n{json.dumps(seconds)}")
