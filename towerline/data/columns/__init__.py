"""The schema's column types, and how each parses its values."""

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
