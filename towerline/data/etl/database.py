"""The job's in-process DuckDB database, which spills to disk when it exceeds its memory limit."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from towerline.errors import TowerlineError

# Small enough that a batch of the longest vectors or texts fits 32-bit offsets.
_BATCH_ROWS = 1 << 17


class Database:
    """A connection. Queries use fixed column names and bound values, never users' text."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def execute(self, statement: str, *values: Any) -> None:
        self.connection.execute(statement, values).fetchall()

    def rows(self, query: str, *values: Any) -> Sequence[tuple[Any, ...]]:
        return self.connection.execute(query, values).fetchall()

    def row(self, query: str, *values: Any) -> tuple[Any, ...]:
        return self.rows(query, *values)[0]

    def count(self, rows: str, *values: Any) -> int:
        """`rows` is anything that can follow FROM."""
        return self.row(f"SELECT count(*) FROM {rows}", *values)[0]

    def arrow(self, query: str) -> pa.Table:
        return self.connection.sql(query).to_arrow_table(_BATCH_ROWS)

    def delete(self, table: str, condition: str) -> int:
        """Delete the matching rows, and return their number."""
        return self.row(f"DELETE FROM {table} WHERE {condition}")[0]

    @contextmanager
    def registered(self, **tables: pa.Table) -> Iterator[None]:
        """Expose Arrow tables to SQL, under these names, until the block ends."""
        for name, table in tables.items():
            self.connection.register(name, table)
        yield
        for name in tables:
            self.connection.unregister(name)


@contextmanager
def open_database(memory_mb: int) -> Iterator[Database]:
    try:
        with tempfile.TemporaryDirectory(prefix="towerline-") as scratch:
            config: dict[str, Any] = {
                "memory_limit": f"{memory_mb}MiB",
                "temp_directory": scratch,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
            with duckdb.connect(config=config) as connection:
                db = Database(connection)
                # Each thread has its own buffers, so the memory limit caps the thread count.
                threads = min(db.row("SELECT current_setting('threads')")[0], memory_mb // 64)
                db.execute(f"SET threads = {threads}")
                # In a notebook without ipywidgets it is off, and DuckDB refuses to set it.
                if db.row("SELECT current_setting('enable_progress_bar')")[0]:
                    db.execute("SET enable_progress_bar = false")
                yield db
    except duckdb.OutOfMemoryException as error:
        cause = str(error).splitlines()[0]
        raise TowerlineError(
            f"ingest ran out of memory or of scratch space in {tempfile.gettempdir()}; "
            f"raise data.memory_mb, or point TMPDIR at a larger disk ({cause})"
        ) from None
    except (OSError, duckdb.IOException) as error:
        raise TowerlineError(f"ingest could not write its files: {error}") from None
