"""The warehouse base class: column selection, SQL generation and error messages."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from towerline.config.inputs import Table
from towerline.data.sources.header import Required, parent_column, require_columns
from towerline.errors import TowerlineError
from towerline.names import match_columns
from towerline.strict import without_passwords

DIGEST = "(digest of the other columns)"
_DAY = 86_400
_EPOCH = date(1970, 1, 1)
# An epoch's magnitude gives its unit: (ticks per second, upper bound of that unit).
_UNITS = ((1, 10**11), (10**3, 10**14), (10**6, 10**17), (10**9, 4 * 10**18))


class WarehouseError(TowerlineError):
    """The warehouse could not be reached, refused a query, or stopped before the last row."""


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]
    """The names of its parent records, then its own."""
    kind: Literal["time", "number", "text", "other"]
    cast: str = ""
    """The SQL type to read it as, if its own does not convert to Arrow correctly."""

    @property
    def name(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class Selection:
    """The projection and predicate to push down. Required columns are always read."""

    wanted: Collection[str] | None = None
    """Columns to read if they exist. By default, all."""
    others: bool = False
    """Whether to read the other columns, or a digest of them, for deduplication."""
    since: tuple[Column, int] | None = None
    """A time column and a day since 1970: rows dated earlier are left out."""


class Warehouse(ABC):
    """One table or query. Identifiers are quoted, and the only literals are computed dates."""

    failures: tuple[type[Exception], ...] = (OSError, pa.ArrowException)
    digest_is_cheap = False
    """Whether the server reads whole rows anyway, so that a digest costs no further scan."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.left_out: list[Column] = []
        """The columns that the latest `read` neither returned nor included in a digest."""

    @abstractmethod
    def table_name(self) -> str:
        """The table's quoted name."""

    @abstractmethod
    def describe(self) -> list[Column]: ...

    @abstractmethod
    def execute(self, query: str) -> Iterator[pa.Table]: ...

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def digest(self, columns: list[Column]) -> str | None:
        """SQL for a hash of these columns' trimmed values. Standard SQL has no hash function."""
        return None

    def cause(self, error: Exception) -> str:
        return str(error)

    @cached_property
    def columns(self) -> list[Column]:
        with self._translated_errors():
            return self.describe()

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, names: Collection[str]) -> dict[str, Column]:
        """The columns that match `names`, ignoring case and separators."""
        positions = match_columns(self.names, names)
        return {name: self.columns[position] for name, position in positions.items()}

    def read(self, required: Required, selection: Selection) -> Iterator[pa.Table]:
        """The selected rows. An incomplete read raises an error."""
        try:
            require_columns(self.names, required)
            chosen = self.columns
            if selection.wanted is not None:
                chosen = self._columns_for([*required, *selection.wanted])
        except WarehouseError:
            raise
        except TowerlineError as error:
            raise TowerlineError(f"{self.table}: {error}") from None
        others = [column for column in self.columns if column not in chosen]
        self.left_out = [] if selection.others else others
        digest = self.digest(others) if others and selection.others else None
        if selection.others and not digest:
            chosen = self.columns
        with self._translated_errors():
            yield from self.select(chosen, digest, selection.since)

    def select(
        self, columns: list[Column], digest: str | None, since: tuple[Column, int] | None
    ) -> Iterator[pa.Table]:
        values = {}
        for column in columns:
            value = self.reference(column)
            values[column.name] = f"CAST({value} AS {column.cast})" if column.cast else value
        if digest:
            values[DIGEST] = digest
        listed = ", ".join(f"{value} AS c{number}" for number, value in enumerate(values.values()))
        where = f" WHERE {not_before(self.reference(since[0]), *since)}" if since else ""
        for rows in self.execute(f"SELECT {listed} FROM {self.relation()}{where}"):
            yield rows.rename_columns(list(values))

    def visits_by_day(self, user: Column, time: Column) -> tuple[np.ndarray, np.ndarray]:
        """The days since 1970 that have rows, in order, and the number of users on each."""
        value = self.reference(time)
        if time.kind == "time":
            day, low, high = f"CAST({value} AS DATE)", "'1900-01-01'", "'2099-01-01'"
        else:
            ticks = " ".join(f"WHEN {value} < {end} THEN {unit * _DAY}" for unit, end in _UNITS)
            day = f"CAST(FLOOR({value} / CASE {ticks} END) AS BIGINT)"
            low, high = "0", str(_UNITS[-1][1])
        query = (
            f"SELECT c0, COUNT(c1) AS c2 FROM (SELECT DISTINCT {day} AS c0, "
            f"{self.reference(user)} AS c1 FROM {self.relation()} "
            f"WHERE {value} >= {low} AND {value} < {high}) d GROUP BY c0 HAVING COUNT(c1) > 0"
        )
        with self._translated_errors():
            parts = [rows.rename_columns(["day", "users"]) for rows in self.execute(query)]
        if not parts:
            return np.empty(0, np.int32), np.empty(0, np.int32)
        found = pa.concat_tables(parts).sort_by("day")
        return found[0].cast(pa.int32()).to_numpy(), found[1].cast(pa.int64()).to_numpy()

    def relation(self) -> str:
        """The FROM clause. The newlines end any trailing comment in the user's query."""
        query = self.table.query
        return f"(\n{query.strip().rstrip(';')}\n) t" if query else f"{self.table_name()} t"

    def reference(self, column: Column) -> str:
        # Without the alias, some databases take an unknown quoted name for a string.
        return ".".join(["t", *map(self.quoted, column.path)])

    def _columns_for(self, names: Collection[str]) -> list[Column]:
        """The columns with these names, or the nested columns that may contain them."""
        found = match_columns(self.names, names)
        positions = {found.get(name, parent_column(self.names, name)) for name in names}
        return [column for position, column in enumerate(self.columns) if position in positions]

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except self.failures as error:
            cause = " ".join(without_passwords(self.cause(error)).split())
            raise WarehouseError(f"{self.table}: {cause[:1000]}") from None


def not_before(value: str, column: Column, day: int) -> str:
    """SQL for rows from `day` on, in plain comparisons that indexes and partitions can serve.

    Rows without a time are kept, so that ingest counts them.
    """
    if column.kind == "time":
        ranges = [f"{value} >= '{_EPOCH + timedelta(days=day)}'"]
    else:
        ranges = [f"({value} >= {day * _DAY * unit} AND {value} < {end})" for unit, end in _UNITS]
    return " OR ".join([*ranges, f"{value} IS NULL"])
