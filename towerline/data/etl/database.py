"""The DuckDB database that ingest joins and sorts in. It spills to disk past its memory."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from towerline.errors import TowerlineError

# Few enough that the longest vectors and texts stay within 32-bit offsets.
_BATCH_ROWS = 1 << 17


class Workspace:
    """Queries name their own columns and bind their values, so users' text never enters SQL."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def rows(self, query: str, *values: Any) -> Sequence[tuple[Any, ...]]:
        return self.connection.execute(query, values).fetchall()

    def row(self, query: str, *values: Any) -> tuple[Any, ...]:
        return self.rows(query, *values)[0]

    def count(self, rows: str, *values: Any) -> int:
        return self.row(f"SELECT count(*) FROM {rows}", *values)[0]

    def table(self, query: str) -> pa.Table:
        return self.connection.sql(query).to_arrow_table(_BATCH_ROWS)

    def delete(self, condition: str) -> int:
        """Remove the matching rows of `events`, and say how many they were."""
        return self.row(f"DELETE FROM events WHERE {condition}")[0]

    @contextmanager
    def using(self, **tables: pa.Table) -> Iterator[None]:
        for name, table in tables.items():
            self.connection.register(name, table)
        yield
        for name in tables:
            self.connection.unregister(name)


@contextmanager
def workspace(memory_mb: int) -> Iterator[Workspace]:
    try:
        with tempfile.TemporaryDirectory(prefix="towerline-") as scratch:
            config: dict[str, Any] = {
                "memory_limit": f"{memory_mb}MiB",
                "temp_directory": scratch,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
            with duckdb.connect(config=config) as connection:
                work = Workspace(connection)
                # Each thread needs its own buffers, whatever the machine's number of cores.
                threads = min(work.row("SELECT current_setting('threads')")[0], memory_mb // 64)
                work.rows(f"SET threads = {threads}; SET enable_progress_bar = false")
                yield work
    except duckdb.OutOfMemoryException as error:
        cause = str(error).splitlines()[0]
        raise TowerlineError(
            f"ingest ran out of memory or of scratch space in {tempfile.gettempdir()}; "
            f"raise data.memory_mb, or point TMPDIR at a larger disk ({cause})"
        ) from None
    except (OSError, duckdb.IOException) as error:
        raise TowerlineError(f"ingest could not write its files: {error}") from None
