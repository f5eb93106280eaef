"""The items that each user has had, with what a repeat adds to their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from towerline.features import ragged


@dataclass(frozen=True)
class OwnItems:
    """Row r holds `items[offsets[r]:offsets[r + 1]]`, each once and in rising order.

    These are the arrays of a CSR matrix. SciPy's own takes longer to slice than a search takes.
    """

    offsets: np.ndarray
    items: np.ndarray
    bonus: np.ndarray

    @classmethod
    def none(cls, count: int) -> "OwnItems":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    @classmethod
    def of_lists(cls, items: np.ndarray) -> "OwnItems":
        """The rows of `items[n, m]`, with no bonus."""
        offsets = np.arange(len(items) + 1) * items.shape[1]
        return cls(offsets, np.sort(items).ravel(), np.zeros(items.size, np.float32))

    @classmethod
    def banning(cls, pairs: np.ndarray, count: int) -> "OwnItems":
        """`count` rows that keep out the items of `pairs`, which are sorted and distinct."""
        offsets = np.searchsorted(pairs, np.arange(count + 1) << 32)
        return cls(offsets, pairs.astype(np.int32), np.full(len(pairs), -np.inf, np.float32))

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_matrix) -> "OwnItems":
        matrix.sort_indices()
        return cls(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32),
            matrix.data.astype(np.float32),
        )

    @classmethod
    def concat(cls, parts: Sequence["OwnItems"]) -> "OwnItems":
        return cls(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.bonus for part in parts]),
        )

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return ragged.row_of_each(self.offsets)

    @property
    def pairs(self) -> np.ndarray:
        """Each entry's row and item as one number, in rising order."""
        return self.rows << 32 | self.items

    def take(self, rows: np.ndarray) -> "OwnItems":
        offsets, entries = ragged.spans(*ragged.bounds(self.offsets, rows))
        return OwnItems(offsets, self.items[entries], self.bonus[entries])

    def holds(self, items: np.ndarray) -> np.ndarray:
        """For `items[n, m]`, whether each is among its row's own."""
        pairs = self.pairs
        asked = np.arange(len(items))[:, None] << 32 | items
        return pairs.take(np.searchsorted(pairs, asked), mode="clip") == asked

    def banned(self) -> "OwnItems":
        """The same items, with a bonus that keeps them out of every list."""
        return replace(self, bonus=np.full(len(self.items), -np.inf, np.float32))

    def with_banned(self, banned: "OwnItems") -> "OwnItems":
        """Each row with the items of the same row of `banned` kept out of every list."""
        if not len(banned.items):
            return self
        pairs, first = np.unique(np.append(banned.pairs, self.pairs), return_index=True)
        both = OwnItems.banning(pairs, len(self.offsets) - 1)
        return replace(both, bonus=np.append(banned.bonus, self.bonus)[first])

    def save(self, folder: Path) -> None:
        ragged.save_arrays(folder, vars(self))

    @classmethod
    def load(cls, folder: Path) -> "OwnItems":
        return cls(*ragged.map_arrays(folder, (field.name for field in fields(cls))))
