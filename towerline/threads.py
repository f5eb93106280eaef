"""Spreads independent pieces of NumPy, FAISS or LiteRT work over the cores."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

_QUERIES_PER_CHUNK = 256
_ONE_AT_A_TIME = threading.Lock()


def map_in_threads[Piece, Result](
    work: Callable[[Piece], Result], pieces: Sequence[Piece]
) -> list[Result]:
    """Each thread takes whole pieces, with BLAS on one core. `work` must not call this again."""
    if len(pieces) < 2:
        return [work(piece) for piece in pieces]
    blas = _blas()
    # BLAS's limit is process-wide, so two callers at once would restore each other's.
    with _ONE_AT_A_TIME:
        # BLAS has already worked out how many threads this process may use.
        threads = max((library["num_threads"] for library in blas.info()), default=None)
        with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, pieces))


def in_chunks(search: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Joins the results of `search(rows)` over rows 0 to `count`."""
    rows = np.arange(count)
    if count <= _QUERIES_PER_CHUNK:
        return search(rows)
    chunks = np.array_split(rows, -(-count // _QUERIES_PER_CHUNK))
    return np.concatenate(map_in_threads(search, chunks))


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
