"""The users or the items of a log: their ids, integer codes and features."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns import ColumnType
from towerline.data.columns.ids import normalize_ids
from towerline.data.columns.values import flat
from towerline.data.etl.database import Database
from towerline.data.etl.tables import STAGED
from towerline.data.sources import Source

# Pairs are hashed by multiplying the hashes of their two ids, modulo this prime.
PRIME = 2**31 - 1


@dataclass
class Entities:
    """`side` is "user" or "item". A code is a position in `ids`, which is sorted."""

    side: str
    id_name: str
    features: dict[str, ColumnType]
    source: Source | None = None
    table: pa.Table | None = None
    ids: pa.Array = field(init=False)
    table_rows: pa.Array = field(init=False)
    """For each code, its row of `table`, or null."""

    @property
    def role(self) -> str:
        return f"{self.side}s"

    @property
    def code_column(self) -> str:
        """The column of EVENTS that holds the codes."""
        return f"{self.side}_code"

    @property
    def from_events(self) -> dict[str, str]:
        """The features that the entity table lacks: SQL column -> name in the schema."""
        given = self.table.column_names if self.table is not None else []
        names = [name for name in self.features if name not in given]
        return {f"{self.side}_{number}": name for number, name in enumerate(names)}

    def assign_codes(self, db: Database, notes: list[str]) -> pa.Table:
        """Set `ids` from STAGED and `table`. Returns `raw_id`, `code` and `hash` per staged id."""
        column = f"{self.side}_id"
        counted = db.arrow(
            f"SELECT {column}, count(*) AS n FROM {STAGED} WHERE {column} IS NOT NULL GROUP BY 1"
        )
        limits.check(len(counted), limits.IDS, f"distinct ids in column '{self.id_name}'")
        raw, rows = flat(counted[column]).cast(pa.string()), flat(counted["n"])
        by_file = bool(pc.any(pc.ends_with(raw, ".0")).as_py()) and not db.count(
            f"(SELECT 1 FROM {STAGED} GROUP BY file_number HAVING bool_or({column} LIKE '%.0') "
            f"AND bool_or(regexp_full_match({column}, '-?[0-9]+')))"
        )
        normalized = normalize_ids(raw, rows, self.id_name, notes, by_file=by_file)
        table_ids = flat(self.table[0]) if self.table is not None else normalized[:0]
        # One dictionary encoding assigns codes to the ids of both the table and the events.
        encoded = pa.concat_arrays([table_ids, normalized]).dictionary_encode()
        order = pc.sort_indices(encoded.dictionary).to_numpy().astype(np.int32)
        self.ids = encoded.dictionary.take(order)
        self.table_rows = pa.array(order, mask=order >= len(table_ids))
        code_of = np.empty_like(order)
        code_of[order] = np.arange(len(order))
        codes = pa.array(code_of).take(encoded.indices[len(table_ids) :])
        with db.registered(encoded_ids=pa.table({"raw_id": raw, "id": normalized, "code": codes})):
            # MD5, unlike DuckDB's own hash, stays the same from one version to the next.
            return db.arrow(
                f"SELECT raw_id, code, (md5_number_lower('{self.side}' || id) % {PRIME - 1} + 1)"
                "::BIGINT AS hash FROM encoded_ids WHERE code IS NOT NULL"
            )

    @property
    def in_table(self) -> np.ndarray:
        """For each code, whether `table` has it."""
        return self.table_rows.is_valid().to_numpy(zero_copy_only=False)
