"""Rows of different lengths, kept as flat arrays with offsets, on disk where they are long."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    offsets = np.zeros(np.size(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def row_of_each(offsets: np.ndarray) -> np.ndarray:
    """For each flat position, the row that it belongs to."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and flat positions of the rows `starts[i]:stops[i]`, laid end to end."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)


def bounds(offsets: np.ndarray, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `rows` starts and stops. Row -1 is empty."""
    rows = np.asarray(rows, np.int64)
    return offsets[np.maximum(rows, 0)], offsets[rows + 1]


def rows_or_zeros(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of these rows. Row -1 is zeros, also in an array that has no rows."""
    if not len(array):
        return np.zeros((len(rows), *array.shape[1:]), array.dtype)
    taken = array.take(rows, axis=0)
    taken[rows < 0] = 0
    return taken


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value is the first, or differs from the one before."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def map_arrays(folder: Path, names: Iterable[str]) -> list[np.ndarray]:
    return [np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in names]


class Spool:
    """An array that is appended to on disk, so that its length does not cost memory."""

    def __init__(self, dtype: type, *row_shape: int) -> None:
        self._empty: np.ndarray = np.zeros((0, *row_shape), dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `finish`)
        self._rows = 0

    def append(self, rows: np.ndarray) -> None:
        self._file.write(rows.astype(self._empty.dtype, copy=False).tobytes())
        self._rows += len(rows)

    def finish(self) -> np.ndarray:
        shape = (self._rows, *self._empty.shape[1:])
        with self._file as file:
            file.flush()
            if not file.tell():
                return np.zeros(shape, self._empty.dtype)
            return np.asarray(np.memmap(file, self._empty.dtype, "r", shape=shape))
