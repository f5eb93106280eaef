"""Sparse, pruned item-to-item tables, and the sums of their rows over histories."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from towerline import ragged
from towerline.index.item_sets import ItemSets


@dataclass(frozen=True)
class WeightedEvents:
    """Events of a batch of queries, with one or more weights each."""

    rows: np.ndarray  # [events], sorted
    items: np.ndarray  # [events]
    weights: np.ndarray  # [weightings, events]


@dataclass(frozen=True)
class Sums:
    """A table's scores for a batch of queries."""

    pairs: np.ndarray  # [entries], each row << 32 | item, in rising order
    values: np.ndarray  # [weightings * kinds, entries + 1]; the last is 0

    def entries_of(self, pairs: np.ndarray) -> np.ndarray:
        """-1 for a pair that has no score."""
        entries = np.searchsorted(self.pairs, pairs)
        return np.where(np.append(self.pairs, -1)[entries] == pairs, entries, -1)

    def at(self, pairs: np.ndarray) -> np.ndarray:
        return self.values.take(self.entries_of(pairs), axis=1)


@dataclass(frozen=True)
class ItemTable:
    """For each item, its few most related ones. These are the arrays of a CSR matrix."""

    offsets: np.ndarray  # [items + 1]
    items: np.ndarray  # [entries]
    values: np.ndarray  # [kinds, entries]

    @classmethod
    def empty(cls, n_items: int, kinds: int = 1) -> Self:
        none = ItemSets.empty(n_items)
        return cls(none.offsets, none.items, np.empty((kinds, 0), np.float32))

    def cut_to(self, lengths: np.ndarray) -> Self:
        """Each row's first entries, which are its largest."""
        starts = self.offsets[:-1]
        offsets, kept = ragged.spans(starts, np.minimum(starts + lengths, self.offsets[1:]))
        return type(self)(offsets, self.items[kept], self.values.take(kept, axis=1))

    def sums(self, events: WeightedEvents) -> Sums:
        """The sparse product of the events' weights and this table.

        SciPy's own takes a call for each weighting and kind, and leaves its result unsorted.
        """
        offsets, entries = ragged.spans(self.offsets[events.items], self.offsets[events.items + 1])
        event = ragged.row_of_each(offsets)
        pairs, group = _distinct(events.rows.take(event), self.items.take(entries))
        values = self.values.take(entries, axis=1)
        sums = [
            np.bincount(group, weights * kind, len(pairs) + 1)
            for weights in events.weights.take(event, axis=1)
            for kind in values
        ]
        return Sums(pairs, np.array(sums, np.float32))

    def save(self, folder: Path) -> None:
        offsets = self.offsets.astype(np.int32 if self.offsets[-1] < 2**31 else np.int64)
        ragged.save_arrays(folder, vars(self) | {"offsets": offsets})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*ragged.map_arrays(folder, (field.name for field in fields(cls))))


def largest_in_rows(rows: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """The places of each row's `k` largest values above 0. `rows` is sorted, and under 2**17.

    One sort of packed keys, in which values keep 12 bits of their mantissa.
    """
    coarse = (1 << 20) - 1 - (values.astype(np.float32, copy=False).view(np.int32) >> 11)
    keys = (rows << 20 | coarse) << 26 | np.arange(len(rows))
    keys.sort()
    edges = np.searchsorted(rows, np.arange(rows[-1] + 2 if len(rows) else 1))
    _, firsts = ragged.spans(edges[:-1], np.minimum(edges[1:], edges[:-1] + k))
    places = keys[firsts] & (1 << 26) - 1
    return places[values[places] > 0]


def _distinct(rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` of the pairs with its inverse. A sort of packed keys is five times as fast."""
    item_bits, place_bits = int(items.max(initial=0)).bit_length(), len(items).bit_length()
    keys = (rows << item_bits | items) << place_bits | np.arange(len(items))
    keys.sort()
    packed = keys >> place_bits
    is_first = ragged.changes(packed)
    group = np.empty(len(keys), np.intp)
    group[keys & (1 << place_bits) - 1] = np.cumsum(is_first) - 1
    packed = packed[is_first]
    return packed >> item_bits << 32 | packed & (1 << item_bits) - 1, group
