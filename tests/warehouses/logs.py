"""Rows to put in a warehouse, and the log that the same rows give from a CSV file."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tests.data.logs import DAY, START, schema, settings
from towerline.data import ingest

TIMED = schema(timestamp="at")


def visits(days=120, users=100, each=30, seed=0, first_day=0):
    """`each` events a day, with a column that no schema lists."""
    rng, size = np.random.default_rng(seed), days * each
    seconds = START + (first_day + np.arange(size) // each) * DAY + rng.integers(0, DAY, size)
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" for n in rng.integers(0, users, size)],
            "item_id": rng.integers(0, 50, size),
            "at": pd.to_datetime(seconds, unit="s", utc=True).as_unit("us"),
            "email": [f"{n}@shop.test" for n in range(size)],
        }
    )


def arrow(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    kinds = [pa.string() if kind == pa.large_string() else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def from_csv(frame, folder, columns=TIMED, *overrides):
    pyarrow.csv.write_csv(arrow(frame), folder / "events.csv")
    return ingest(columns, folder / "events.csv", settings=settings(*overrides))


def with_ties(frame):
    """Two exact duplicates, one of them but for spaces, and a second event at the same time."""
    again = frame.tail(3).copy()
    again["email"] = [again.email.iloc[0], f" {again.email.iloc[1]} ", "other@shop.test"]
    return pd.concat([frame, again])
