"""One peer of the index benchmark, tuned to a recall target. It needs NumPy and its own library.

python -m benchmarks.index_peers hnsw|scann FOLDER
"""

import json
import math
import os
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

K, TARGET = 100, 0.97
Search = Callable[[np.ndarray], np.ndarray]


class Case:
    """Items, and queries with their exact lists."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with np.load(folder / "case.npz") as arrays:
            self.items, self.queries, exact = (arrays[n] for n in ("items", "queries", "exact"))
        self._last_scores = np.einsum("ij,ij->i", self.items[exact[:, -1]], self.queries)

    def recall(self, search: Search) -> float:
        """An item counts if it scores as well as the last exact one, so that ties cost nothing."""
        right = sum(
            np.count_nonzero(self.items[np.unique(found[found >= 0])] @ query >= last)
            for found, query, last in zip(
                search(self.queries), self.queries, self._last_scores, strict=True
            )
        )
        return float(right / (len(self.queries) * K))

    def measure(self, search: Search) -> dict[str, float]:
        seconds = min(timeit.repeat(lambda: search(self.queries), number=1, repeat=5))
        return {"recall": self.recall(search), "queries/s": len(self.queries) / seconds}


def least_effort(case: Case, searcher: Callable[[int], Search], first: int, last: int) -> int:
    """The least effort, to within 5%, that reaches the target; `last` if none does."""
    low, high = first - 1, first
    while high < last and case.recall(searcher(high)) < TARGET:
        low, high = high, min(2 * high, last)
    while high - low > max(1, high // 20):
        middle = (low + high) // 2
        low, high = (low, middle) if case.recall(searcher(middle)) >= TARGET else (middle, high)
    return high


def hnsw(case: Case) -> dict[str, Any]:
    """Inner products as distances. On the raw vectors, the graph finds a tenth of the best."""
    import faiss

    started = time.perf_counter()
    # The trend is put on the scale of the other coordinates, which changes no score.
    scale = np.ones(case.items.shape[1], np.float32)
    scale[-1] = np.linalg.norm(case.queries[:, :-1], axis=1).mean()
    items = case.items / scale
    squares = np.einsum("ij,ij->i", items, items)
    index = faiss.index_factory(len(scale) + 1, "HNSW32")
    index.add(np.column_stack([items, np.sqrt(squares.max() - squares)]))
    seconds = time.perf_counter() - started

    def searcher(width: int) -> Search:
        settings = faiss.SearchParametersHNSW()
        settings.efSearch = width
        return lambda queries: index.search(
            np.pad(queries * scale, [(0, 0), (0, 1)]), K, params=settings
        )[1]

    width = least_effort(case, searcher, K // 4, 32 * K)
    return {
        "system": "FAISS HNSW32",
        "settings": f"efSearch {width}",
        **case.measure(searcher(width)),
        "build s": seconds,
        "memory MB": len(faiss.serialize_index(index)) / 1e6,
    }


def scann(case: Case) -> dict[str, Any]:
    """A tree, codes of two dimensions each, and exact reordering."""
    from scann import scann_ops_pybind

    started = time.perf_counter()
    leaves = round(2 * math.sqrt(len(case.items)))
    index = (
        scann_ops_pybind.builder(case.items, K, "dot_product")
        .tree(leaves, leaves // 20 + 1, training_sample_size=min(len(case.items), 250_000))
        .score_ah(2, anisotropic_quantization_threshold=0.2)
        .reorder(4 * K)
        .build()
    )
    seconds = time.perf_counter() - started
    index.set_num_threads(os.cpu_count())

    def searcher(candidates: int, probes: int) -> Search:
        return lambda queries: index.search_batched_parallel(
            queries, leaves_to_search=probes, pre_reorder_num_neighbors=candidates
        )[0].astype(np.int64)

    options = []
    for candidates in (int(K * factor) for factor in (1.5, 2, 3, 5, 10, 20, 40)):
        probes = least_effort(case, partial(searcher, candidates), 1, leaves // 8)
        settings = f"{leaves} leaves, probes {probes}, candidates {candidates}"
        options.append((settings, case.measure(searcher(candidates, probes))))
    settings, figures = max(
        options, key=lambda option: (min(option[1]["recall"], TARGET), option[1]["queries/s"])
    )
    (saved := case.folder / "scann").mkdir()
    index.serialize(str(saved))
    return {
        "system": "ScaNN",
        "settings": settings,
        **figures,
        "build s": seconds,
        "memory MB": sum(file.stat().st_size for file in saved.iterdir()) / 1e6,
    }


if __name__ == "__main__":
    print(json.dumps({"hnsw": hnsw, "scann": scann}[sys.argv[1]](Case(Path(sys.argv[2])))))
