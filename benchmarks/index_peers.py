"""One peer of the index benchmark. It needs NumPy and its own library.

    python -m benchmarks.index_peers hnsw|scann FOLDER RECALL THREADS

It tunes itself to RECALL on the case in FOLDER and prints its figures as a line of JSON. Then it
answers each line of input with one timing.
"""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

K = 100
Search = Callable[[np.ndarray], np.ndarray]
_TUNING_SECONDS, _SECONDS = 0.2, 0.5
_GRAPH_SAMPLE = 50_000


class Case:
    """Items, and queries with the last score of their exact lists."""

    def __init__(self, items: np.ndarray, queries: np.ndarray, last_scores: np.ndarray) -> None:
        self.items, self.queries, self.last_scores = items, queries, last_scores

    def recall(self, search: Search) -> float:
        """An item counts if it scores as well as the last exact one, so that ties cost nothing."""
        right = sum(
            np.count_nonzero(self.items[np.unique(found[found >= 0])] @ query >= last)
            for found, query, last in zip(
                search(self.queries), self.queries, self.last_scores, strict=True
            )
        )
        return float(right / (len(self.queries) * K))

    def sample(self, most: int) -> "Case":
        items = self.items[:: -(-len(self.items) // most)].copy()
        last_scores = [np.partition(items @ query, -K)[-K] for query in self.queries]
        return Case(items, self.queries, np.array(last_scores))

    def timing(self, search: Search, seconds: float = _SECONDS) -> dict[str, float]:
        """Of as many whole batches as fill `seconds`."""
        started, cpu_started, searched = time.perf_counter(), time.process_time(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            searched += len(search(self.queries))
        cpu_seconds = time.process_time() - cpu_started
        return {"queries/s": searched / elapsed, "CPU µs a query": 1e6 * cpu_seconds / searched}


@dataclass(frozen=True)
class Tuned:
    search: Search
    figures: dict[str, Any]
    merit: tuple[float, float]
    """Recall up to the target, then queries a CPU second, which other programs disturb least."""


def rated(case: Case, target: float, search: Search, **figures: Any) -> Tuned:
    recall = case.recall(search)
    cost = min(case.timing(search, _TUNING_SECONDS)["CPU µs a query"] for _ in range(2))
    return Tuned(search, figures | {"recall": recall}, (min(recall, target), 1 / cost))


def least_effort(enough: Callable[[int], bool], first: int, last: int) -> int | None:
    """The least effort that is enough, to within 2%."""
    low, high = first - 1, first
    while not enough(high):
        if high == last:
            return None
        low, high = high, min(2 * high, last)
    while high - low > max(1, high // 50):
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def best_build(
    build: Callable[..., Tuned], choices: dict[str, list[Any]]
) -> tuple[Tuned, dict[str, Any]]:
    """Starts from each choice's first value. Tries its other values for as long as they gain."""
    settings = {name: values[0] for name, values in choices.items()}
    best = build(**settings)
    for name, (_, *others) in choices.items():
        for value in others:
            tried = build(**settings | {name: value})
            if tried.merit <= best.merit:
                break
            best, settings = tried, settings | {name: value}
    return best, settings


def _rescaled(case: Case, trend_divisor: float) -> tuple[np.ndarray, np.ndarray]:
    """Items, and the factors for queries that keep every score. Clusters and graphs change."""
    scale = np.ones(case.items.shape[1], np.float32)
    scale[-1] = trend_divisor
    return case.items / scale, scale


def hnsw(case: Case, target: float, threads: int) -> Tuned:
    """Graphs are slow to build, so their kind is chosen on a sample of a large catalogue."""
    import faiss

    faiss.omp_set_num_threads(threads)

    def build(case: Case, trend_divisor: float, as_distances: bool) -> Tuned:
        started = time.perf_counter()
        items, scale = _rescaled(case, trend_divisor)
        if as_distances:
            squares = np.einsum("ij,ij->i", items, items)
            items = np.column_stack([items, np.sqrt(squares.max() - squares)])
        metric = faiss.METRIC_L2 if as_distances else faiss.METRIC_INNER_PRODUCT
        index = faiss.index_factory(items.shape[1], "HNSW32", metric)
        index.add(items)
        seconds = time.perf_counter() - started

        def search(width: int, queries: np.ndarray) -> np.ndarray:
            settings = faiss.SearchParametersHNSW()
            settings.efSearch = width
            padded = np.pad(queries * scale, [(0, 0), (0, int(as_distances))])
            return index.search(padded, K, params=settings)[1]

        most = 16 * K
        width = least_effort(lambda n: case.recall(partial(search, n)) >= target, K // 4, most)
        figures = {
            "settings": f"trend / {trend_divisor}, {'L2' if as_distances else 'inner product'}, "
            f"efSearch {width or most}",
            "build s": seconds,
            "size MB": len(faiss.serialize_index(index)) / 1e6,
        }
        return rated(case, target, partial(search, width or most), **figures)

    choices: dict[str, list[Any]] = {"as_distances": [False, True], "trend_divisor": [8, 3, 1]}
    _, settings = best_build(partial(build, case.sample(_GRAPH_SAMPLE)), choices)
    return build(case, **settings)


def scann(case: Case, target: float, threads: int) -> Tuned:
    """A tree, score-aware codes, and reordering."""
    from scann import scann_ops_pybind
    from scann.scann_ops.py.scann_builder import ReorderType

    def build(
        trend_divisor: float, leaves: int, dimensions: int, soar: bool, avq: bool, reorder: str
    ) -> Tuned:
        started = time.perf_counter()
        items, scale = _rescaled(case, trend_divisor)
        builder = scann_ops_pybind.builder(items, K, "dot_product")
        builder.set_n_training_threads(threads)
        builder.tree(
            leaves,
            1,
            training_sample_size=max(100 * leaves, 100_000),
            quantize_centroids=True,
            soar_lambda=1 if soar else None,
            overretrieve_factor=1.5 if soar else None,
            avq=2.5 if avq else None,
        )
        index = builder.score_ah(dimensions, 0.2).reorder(K, ReorderType[reorder.upper()]).build()
        seconds = time.perf_counter() - started
        index.set_num_threads(threads)
        with tempfile.TemporaryDirectory() as folder:
            index.serialize(folder)
            size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6

        def search(probes: int, candidates: int, batch: int, queries: np.ndarray) -> np.ndarray:
            found, _ = index.search_batched_parallel(queries * scale, K, candidates, probes, batch)
            return found.view(np.int32)

        def enough(probes: int, candidates: int) -> bool:
            return case.recall(partial(search, probes, candidates, 256)) >= target

        def at(probes: int, candidates: int, batch: int = 256) -> Tuned:
            settings = (
                f"trend / {trend_divisor}, {leaves} leaves{', SOAR' * soar}{', AVQ' * avq}, "
                f"dimensions a code {dimensions}, probes {probes}, candidates {candidates}, "
                f"{reorder} reordering, batches of {batch}"
            )
            figures = {"settings": settings, "build s": seconds, "size MB": size}
            return rated(case, target, partial(search, probes, candidates, batch), **figures)

        most_probes, most = leaves // 4, 10 * K
        fewest = least_effort(lambda probes: enough(probes, most), 1, most_probes)
        if fewest is None:
            return at(most_probes, most)
        options = []
        for probes in sorted({math.ceil(fewest * n) for n in (1, 1.1, 1.25, 1.5)}):
            most = least_effort(partial(enough, probes), K, most) or most
            options.append((at(probes, most), probes, most))
        best, probes, candidates = max(options, key=lambda option: option[0].merit)
        whole_shares = at(probes, candidates, -(-len(case.queries) // threads))
        return max(best, whole_shares, key=lambda tuned: tuned.merit)

    root = math.isqrt(len(case.items))
    choices: dict[str, list[Any]] = {
        "trend_divisor": [1, 3, 8],
        "leaves": [root, 2 * root, 4 * root],
        "avq": [False, True],
        "dimensions": [2, 1],
        "soar": [False, True],
        "reorder": ["float32", "bfloat16", "int8"],
    }
    return best_build(build, choices)[0]


def main(name: str, folder: str, target: str, threads: str) -> None:
    with np.load(Path(folder) / "case.npz") as arrays:
        case = Case(**arrays)
    tuned = {"hnsw": hnsw, "scann": scann}[name](case, float(target), int(threads))
    print(json.dumps(tuned.figures), flush=True)
    for _ in sys.stdin:
        print(json.dumps(case.timing(tuned.search)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
