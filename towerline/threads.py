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
    # BLAS's limit is process-wide, so two callers at once would restore each other's.
    with _ONE_AT_A_TIME:
        threads = core_count()
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, pieces))


def chunks(count: int) -> list[np.ndarray]:
    """Rows 0 to `count`, in pieces of about equal size."""
    rows = np.arange(count)
    if count <= _QUERIES_PER_CHUNK:
        return [rows]
    return np.array_split(rows, -(-count // _QUERIES_PER_CHUNK))


def in_chunks(search: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Joins the results of `search(rows)` over rows 0 to `count`."""
    results = map_in_threads(search, chunks(count))
    return results[0] if len(results) == 1 else np.concatenate(results)


def core_count() -> int | None:
    """BLAS has already worked out how many threads this process may use."""
    return max((library["num_threads"] for library in _blas().info()), default=None)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
