"""implicit's alternating least squares, on the logarithm of each user's counts."""

import sys
from pathlib import Path

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.peers.job import Job


def main(job: Job) -> None:
    events, users = job.events, job.tested_users
    counts = csr_matrix((np.ones(len(events), np.float32), (events["user"], events["item"])))
    counts = counts.log1p()
    job.start_clock()
    with threadpool_limits(1, "blas"):  # implicit runs threads of its own
        model = AlternatingLeastSquares(random_state=0, **job.settings)
        model.fit(counts, show_progress=False)
        job.end_epoch(
            lambda: model.recommend(users, counts[users], job.list_length, job.exclude_seen)[0]
        )


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])))
