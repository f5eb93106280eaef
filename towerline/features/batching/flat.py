"""A batch as one array.

Each tensor costs the training loop time in Python and a copy to the GPU, and a batch has 26. The
mask is nine tenths of a batch's bytes, so it is kept as bits.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from towerline.features.batching.batches import Batch

WORD_BITS = 32


class Leaf(NamedTuple):
    path: tuple[str, ...]
    dtype: type
    shape: tuple[int, ...]
    start: int
    stop: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _array(words: np.ndarray, leaf: Leaf) -> np.ndarray:
    if leaf.dtype is np.bool:
        words = np.unpackbits(words.view(np.uint8), count=leaf.size, bitorder="little")
    return words.view(leaf.dtype).reshape(leaf.shape)


class FlatBatch(NamedTuple):
    leaves: tuple[Leaf, ...]
    words: Any  # int32[words], an array or a tensor

    @classmethod
    def of(cls, batch: Batch) -> Self:
        leaves, parts, start = [], [], 0
        for path, array in _arrays(batch, ()):
            parts.append(words := _words(array))
            leaves.append(Leaf(path, array.dtype.type, array.shape, start, start + len(words)))
            start += len(words)
        return cls(tuple(leaves), np.concatenate(parts))

    def nested(self, decode: Callable[[Any, Leaf], Any] = _array) -> Batch:
        """The batch again. `decode` makes each leaf from its words."""
        batch: Batch = {}
        for leaf in self.leaves:
            branch = batch
            for key in leaf.path[:-1]:
                branch = branch.setdefault(key, {})
            branch[leaf.path[-1]] = decode(self.words[leaf.start : leaf.stop], leaf)
        return batch


def _arrays(batch: Batch, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    for key, value in batch.items():
        if isinstance(value, dict):
            yield from _arrays(value, (*path, key))
        else:
            yield (*path, key), value


def _words(array: np.ndarray) -> np.ndarray:
    if array.dtype != bool:
        return array.ravel().view(np.int32)
    bits = np.packbits(array, bitorder="little")
    return np.concatenate([bits, np.zeros(-len(bits) % 4, np.uint8)]).view(np.int32)
