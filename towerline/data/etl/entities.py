"""The users or the items of a log: their ids, their codes and their features."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline.data import limits
from towerline.data.columns.ids import meant_ids
from towerline.data.columns.values import flat
from towerline.data.etl.database import Workspace
from towerline.data.sources import Source

# Pairs are hashed by multiplying the hashes of their two ids, modulo this prime.
PRIME = 2**31 - 1


@dataclass
class Entities:
    """`side` is "user" or "item". A code is a position in `ids`, which is sorted."""

    side: str
    id_name: str
    features: dict[str, str]
    source: Source | None = None
    table: pa.Table | None = None
    ids: pa.Array = field(init=False)
    table_rows: pa.Array = field(init=False)
    """For each code, its row of `table`, or null."""

    @property
    def role(self) -> str:
        return f"{self.side}s"

    @property
    def code(self) -> str:
        """The column of `events` that holds the codes."""
        return self.side[0]

    @property
    def from_events(self) -> dict[str, str]:
        """The features that no table gives, by their column in the workspace."""
        given = self.table.column_names if self.table is not None else []
        names = [name for name in self.features if name not in given]
        return {f"{self.side}_{number}": name for number, name in enumerate(names)}

    def assign_codes(self, work: Workspace, notes: list[str]) -> pa.Table:
        """Settle `ids`, and give the code and hash of each spelling in `staged`."""
        column = f"{self.side}_id"
        counted = work.table(
            f"SELECT {column}, count(*) AS n FROM staged WHERE {column} IS NOT NULL GROUP BY 1"
        )
        limits.check(len(counted), limits.IDS, f"distinct ids in column '{self.id_name}'")
        written, rows = flat(counted[column]).cast(pa.string()), flat(counted["n"])
        by_file = bool(pc.any(pc.ends_with(written, ".0")).as_py()) and not work.count(
            f"(SELECT 1 FROM staged GROUP BY file HAVING bool_or({column} LIKE '%.0') "
            f"AND bool_or(regexp_full_match({column}, '-?[0-9]+')))"
        )
        meant = meant_ids(written, rows, self.id_name, notes, by_file=by_file)
        listed = flat(self.table[0]) if self.table is not None else meant[:0]
        # One pass through a hash table gives both lists their codes.
        encoded = pa.concat_arrays([listed, meant]).dictionary_encode()
        order = pc.sort_indices(encoded.dictionary).to_numpy().astype(np.int32)
        self.ids = encoded.dictionary.take(order)
        self.table_rows = pa.array(order, mask=order >= len(listed))
        code_of = np.empty_like(order)
        code_of[order] = np.arange(len(order))
        codes = pa.array(code_of).take(encoded.indices[len(listed) :])
        with work.using(spellings=pa.table({"written": written, "id": meant, "code": codes})):
            # MD5, unlike DuckDB's own hash, stays the same from one version to the next.
            return work.table(
                f"SELECT written, code, (md5_number_lower('{self.side}' || id) % {PRIME - 1} + 1)"
                "::BIGINT AS hash FROM spellings WHERE code IS NOT NULL"
            )

    @property
    def in_table(self) -> np.ndarray:
        """For each code, whether `table` has it."""
        return self.table_rows.is_valid().to_numpy(zero_copy_only=False)
