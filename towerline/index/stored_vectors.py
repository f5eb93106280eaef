"""Item vectors on disk, and how several processes hold one copy of them in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import faiss
import numpy as np
from filelock import FileLock

_FLAT, _TREND = "flat.faiss", "trend.npy"
_SHARED_FOLDER: ContextVar[Path | None] = ContextVar("shared_folder", default=None)


@contextmanager
def sharing_vectors(folder: Path | None) -> Iterator[None]:
    """An index that is loaded in here maps its vectors from `folder`, which is for one model."""
    with _SHARED_FOLDER.set(folder):
        yield


def write_vectors(vectors: np.ndarray, folder: Path) -> None:
    """A flat FAISS index of all coordinates but the trend, in 16 bits where that loses nothing."""
    towers, kinds = np.ascontiguousarray(vectors[:, :-1]), ("Flat", "SQfp16")
    kind = kinds[np.array_equal(towers.astype(np.float16), towers)]
    flat = faiss.index_factory(towers.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    flat.add(towers)
    faiss.write_index(flat, str(folder / _FLAT))
    np.save(folder / _TREND, vectors[:, -1])


def read_vectors(folder: Path) -> np.ndarray:
    """In this process's own memory, or mapped from the shared folder."""
    if (shared := _SHARED_FOLDER.get()) is None:
        return _decoded(folder)
    file = shared / f"{(folder / _FLAT).stat().st_mtime_ns}.npy"  # A saved model can be replaced.
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            np.save(draft := shared / "draft.npy", _decoded(folder))
            draft.rename(file)
    return np.asarray(np.load(file, mmap_mode="r"))


def _decoded(folder: Path) -> np.ndarray:
    """Before format 4, the FAISS index held the trend too."""
    vectors = faiss.read_index(str(folder / _FLAT)).reconstruct_n()
    trend = folder / _TREND
    return np.column_stack([vectors, np.load(trend)]) if trend.exists() else vectors
