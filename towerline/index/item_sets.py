"""A set of items for each query."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from towerline import ragged


@dataclass(frozen=True)
class ItemSets:
    """Row r holds `items[offsets[r]:offsets[r + 1]]`, each once and in rising order.

    These are the arrays of a CSR matrix. SciPy's own takes longer to slice than a search takes.
    A subclass may add arrays that line up with `items`.
    """

    offsets: np.ndarray
    items: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def empty(count: int) -> ItemSets:
        return ItemSets(np.zeros(count + 1, np.int64), np.empty(0, np.int32))

    @staticmethod
    def of_lists(items: np.ndarray) -> ItemSets:
        """The rows of `items[n, m]`, less any -1."""
        items = np.sort(items)
        return ItemSets(ragged.offsets_of((items >= 0).sum(axis=1)), items[items >= 0])

    @staticmethod
    def of_pairs(pairs: np.ndarray, count: int) -> ItemSets:
        """`count` rows, from `pairs` that are sorted and distinct."""
        return ItemSets(np.searchsorted(pairs, np.arange(count + 1) << 32), pairs.astype(np.int32))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        offsets = ragged.offsets_of(np.concatenate([part.lengths for part in parts]))
        arrays = zip(*(part._arrays()[1:] for part in parts), strict=True)
        return cls(offsets, *map(np.concatenate, arrays))

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return ragged.row_of_each(self.offsets)

    @cached_property
    def pairs(self) -> np.ndarray:
        """Each entry's row and item as one number, in rising order."""
        return self.rows << 32 | self.items

    def take(self, rows: np.ndarray) -> Self:
        """Row -1 gives an empty set."""
        offsets, entries = ragged.spans(*ragged.bounds(self.offsets, rows))
        return type(self)(offsets, *(array[entries] for array in self._arrays()[1:]))

    def union(self, other: ItemSets) -> ItemSets:
        if not len(other.items):
            return self
        return ItemSets.of_pairs(np.union1d(self.pairs, other.pairs), len(self))

    def find(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The entry of each (row, item), or -1."""
        wanted = rows << 32 | items
        if not len(self.items):
            return np.full(wanted.shape, -1)
        entries = np.searchsorted(self.pairs, wanted)
        return np.where(self.pairs.take(entries, mode="clip") == wanted, entries, -1)

    def contains(self, items: np.ndarray) -> np.ndarray:
        """For `items[n, m]`, whether each is in its row's set."""
        return self.find(np.arange(len(items))[:, None], items) >= 0

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, {each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*ragged.map_arrays(folder, (each.name for each in fields(cls))))

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, name) for name in self.__dataclass_fields__]
