"""The schema's column types, and how values are read as each."""

from towerline.data.columns.types import (
    CATEGORIES,
    CATEGORY,
    COLUMN_TYPES,
    ID,
    NUMBER,
    TEXT,
    VECTOR,
    ColumnType,
    column_types,
    columns_of,
    typed_table,
)

__all__ = [
    "CATEGORIES",
    "CATEGORY",
    "COLUMN_TYPES",
    "ID",
    "NUMBER",
    "TEXT",
    "VECTOR",
    "ColumnType",
    "column_types",
    "columns_of",
    "typed_table",
]
