"""Dropping the rows of users who were forgotten."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data.etl.database import Database
from towerline.data.etl.loading import LoadedInputs
from towerline.data.etl.tables import DISLIKE_ROWS, EVENTS, REACTIONS
from towerline.errors import TowerlineError
from towerline.schema import USER, Schema

FORGOTTEN = "forgotten user"


class Forgotten(Protocol):
    def among(self, ids: pa.Array) -> np.ndarray:
        """bool[ids]: whether each user is forgotten."""

    def redact(self, message: str) -> str:
        """`message`, less the ids and rows of such users."""


def drop_forgotten(
    db: Database, schema: Schema, inputs: LoadedInputs, forgotten: Forgotten
) -> None:
    """Their codes stay in `inputs`, but a user with no event and no row is never written."""
    users = inputs.sides[USER]
    gone = forgotten.among(users.ids)
    users.table_rows = pc.if_else(gone, None, users.table_rows)
    inputs.notes[:] = map(forgotten.redact, inputs.notes)
    theirs = "user_code IN (FROM forgotten)"
    with db.registered(forgotten=pa.table({"code": np.flatnonzero(gone)})):
        if events := db.delete(EVENTS, theirs):
            inputs.dropped[FORGOTTEN] = events
        for table in (DISLIKE_ROWS, REACTIONS) if schema.dislike else ():
            db.delete(table, theirs)
    if not db.count(EVENTS):
        raise TowerlineError("every event is of a user who was forgotten")


@contextmanager
def redacting_errors(forgotten: Forgotten | None) -> Iterator[None]:
    """An error quotes rows, and is stored in the run's record."""
    try:
        yield
    except TowerlineError as error:
        if forgotten and (message := forgotten.redact(str(error))) != str(error):
            raise TowerlineError(message) from None
        raise
