"""Sequence packing: histories laid end to end in rows of equal length, with no padding."""

from dataclasses import dataclass

import numpy as np

from towerline import ragged
from towerline.features.histories import Histories

# Larger than any history, so stepping by one of them visits each of its events exactly once.
PRIMES = np.array([179424673, 275604541, 373587883, 472882027, 573259391, 674506081, 776531401])


@dataclass(frozen=True)
class Positions:
    """Each position predicts one event from the previous event and the positions to its left."""

    users: np.ndarray  # [rows, length], -1 for padding
    events: np.ndarray  # [rows, length], the event to predict
    previous: np.ndarray  # [rows, length], the event read, -1 at a user's first position
    runs: np.ndarray  # [runs + 1], flat offsets of the stretches of one user within one row


class Epoch:
    """One pass over every event, or over each user's `latest`.

    Users are shuffled, so cuts fall elsewhere in each pass.
    """

    def __init__(
        self,
        histories: Histories,
        length: int,
        ordered: bool,
        rng: np.random.Generator,
        latest: int | None = None,
    ) -> None:
        self._histories, self._length, self._ordered = histories, length, ordered
        self._users = rng.permutation(np.flatnonzero(histories.lengths))
        self._offsets = ragged.offsets_of(histories.lengths[self._users].clip(0, latest))
        self._rows = rng.permutation(-(-self._offsets[-1] // length))
        self._salts = rng.integers(1 << 30, size=len(self._users))

    def positions(self, first_row: int, rows: int) -> Positions:
        chosen = np.full(rows, len(self._rows))
        chosen[: len(self._rows) - first_row] = self._rows[first_row : first_row + rows]
        places = chosen[:, None] * self._length + np.arange(self._length)
        real = places < self._offsets[-1]
        places = np.where(real, places, 0)
        turn = np.searchsorted(self._offsets, places, side="right") - 1
        rank = places - self._offsets[turn]
        events = self._event(turn, rank)
        # In a set there is no "before": every position reads all the others.
        previous = np.where(rank > 0, events - 1, -1) if self._ordered else events
        users = np.where(real, self._users[turn], -1)
        starts_run = ragged.changes(users.ravel())
        starts_run[:: self._length] = True
        runs = np.append(np.flatnonzero(starts_run), users.size)
        return Positions(users, events, np.where(real, previous, -1), runs)

    def _event(self, turn: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """A user's `rank`-th event: in order, or in this epoch's shuffle of an unordered set."""
        size = self._offsets[turn + 1] - self._offsets[turn]
        if not self._ordered:
            salt = self._salts[turn]
            rank = (rank * PRIMES[salt % len(PRIMES)] + salt) % size
        return self._histories.offsets[self._users[turn] + 1] - size + rank
