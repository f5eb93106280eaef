"""Encoded features of users, items or contexts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from towerline import ragged


@dataclass(frozen=True)
class FeatureRows:
    """Each row is a weighted bag of tokens, and its pretrained vectors side by side."""

    offsets: np.ndarray  # [rows + 1]
    tokens: np.ndarray  # [entries]
    weights: np.ndarray  # [entries]
    vectors: np.ndarray  # [rows, width]

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, codes: ArrayLike) -> Self:
        """The rows with these codes. Code -1 gives a blank row."""
        codes = np.asarray(codes, np.int64)
        if self.vectors.size:
            vectors = ragged.rows_or_zeros(self.vectors, codes).astype(np.float32, copy=False)
        else:
            vectors = np.zeros((len(codes), self.vectors.shape[1]), np.float32)
        if len(self.tokens):
            offsets, entries = ragged.spans(*ragged.bounds(self.offsets, codes))
        else:
            offsets, entries = np.zeros(len(codes) + 1, np.int64), codes[:0]
        return type(self)(offsets, self.tokens[entries], self.weights[entries], vectors)

    @classmethod
    def blank(cls, rows: int, width: int) -> Self:
        tokens, weights = np.zeros(0, np.int32), np.zeros(0, np.float32)
        vectors = np.zeros((rows, width), np.float32)
        return cls(np.zeros(rows + 1, np.int64), tokens, weights, vectors)

    @classmethod
    def concat(cls, parts: Sequence[FeatureRows]) -> Self:
        return cls(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.vectors for part in parts]),
        )

    @classmethod
    def spooled(cls, parts: Iterable[FeatureRows], width: int) -> Self:
        """Like `concat`, but on disk: contexts come one to an event."""
        offsets, tokens = ragged.Spool(np.int64), ragged.Spool(np.int32)
        weights, vectors = ragged.Spool(np.float32), ragged.Spool(np.float32, width)
        offsets.append(np.zeros(1))
        entries = 0
        for part in parts:
            offsets.append(part.offsets[1:] + entries)
            tokens.append(part.tokens)
            weights.append(part.weights)
            vectors.append(part.vectors)
            entries += len(part.tokens)
        return cls(offsets.finish(), tokens.finish(), weights.finish(), vectors.finish())

    def save(self, folder: Path | str) -> None:
        ragged.save_arrays(Path(folder), vars(self))

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        return cls(*ragged.map_arrays(Path(folder), (field.name for field in fields(cls))))
