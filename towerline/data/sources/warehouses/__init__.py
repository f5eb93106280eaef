"""Tables and queries in warehouses, read as streams of Arrow tables."""

from towerline.config.inputs import Table
from towerline.data.sources.warehouses.base import Selection, Warehouse, WarehouseError

__all__ = ["Selection", "Warehouse", "WarehouseError", "open_warehouse"]


def open_warehouse(table: Table) -> Warehouse:
    """Does not connect until columns or rows are requested."""
    try:
        if table.kind == "bigquery":
            from towerline.data.sources.warehouses.bigquery import BigQuery

            return BigQuery(table)
        if table.kind == "postgresql":
            from towerline.data.sources.warehouses.postgresql import PostgreSQL

            return PostgreSQL(table)
        from towerline.data.sources.warehouses.adbc import AdbcWarehouse

        return AdbcWarehouse(table)
    except ImportError:
        has_extra = table.kind in ("bigquery", "postgresql")
        package = f"towerline[{table.kind}]" if has_extra else f"adbc-driver-{table.kind}"
        raise WarehouseError(f"{table}: its client is missing; install {package}") from None
