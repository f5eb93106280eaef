"""The DuckDB job that turns sources into an event log. `tables.py` shows its data flow."""

from towerline.data.etl.job import ingest, read_ids, read_items

__all__ = ["ingest", "read_ids", "read_items"]
