"""Spreads a batch of queries over the cores."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

_QUERIES_PER_CHUNK = 256
_ONE_BATCH = threading.Lock()


def in_chunks(search: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Joins the results of `search(rows)` over rows 0 to `count`.

    Each thread takes whole chunks, so picking the best items runs in parallel too, which it
    would not if only BLAS had threads.
    """
    rows = np.arange(count)
    if count <= _QUERIES_PER_CHUNK:
        return search(rows)
    chunks = np.array_split(rows, -(-count // _QUERIES_PER_CHUNK))
    blas = _blas()
    # The limit is the whole process's, so two batches at once would restore each other's.
    with _ONE_BATCH:
        # BLAS has already worked out how many threads this process may use.
        threads = max((library["num_threads"] for library in blas.info()), default=None)
        with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(search, chunks)))


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
