"""What PostgreSQL adds to ADBC: its connection options, its types and its hash function."""

from urllib.parse import parse_qs, quote, urlencode

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from towerline.data.sources.warehouses.adbc import AdbcWarehouse
from towerline.data.sources.warehouses.base import Column

# Other types arrive in their binary form, in which money is 100 times too large.
_NATIVE_TYPES = (
    *("bool", "int2", "int4", "int8", "float4", "float8"),
    *("text", "varchar", "bytea", "date", "timestamp", "timestamptz"),
)
_CONNECTION = {
    "application_name": "towerline",
    "client_encoding": "UTF8",
    "connect_timeout": "30",
    # By default a connection that went silent is noticed after two hours.
    "keepalives_idle": "60",
    "keepalives_interval": "10",
}


class PostgreSQL(AdbcWarehouse):
    """Without `password_env`, libpq looks in PGPASSWORD and ~/.pgpass."""

    digest_is_cheap = True
    statement_options = ((StatementOptions.BATCH_SIZE_HINT_BYTES.value, str(8 << 20)),)

    def connect(self) -> dbapi.Connection:
        address, _, stated = self.table.address.partition("?")
        added = {key: value for key, value in _CONNECTION.items() if key not in parse_qs(stated)}
        if password := self.password():
            added["password"] = password
        parameters = "&".join(filter(None, [stated, urlencode(added, quote_via=quote)]))
        return dbapi.connect(f"postgresql://{address}?{parameters}", autocommit=True)

    def columns_of(self, field: pa.Field, parents: tuple[str, ...] = ()) -> list[Column]:
        name = field.metadata[b"POSTGRESQL:type"].decode()
        if (
            name.removeprefix("_") in _NATIVE_TYPES
        ):  # The type of an array starts with an underscore.
            return super().columns_of(field)
        return [Column((field.name,), "text", "text[]" if pa.types.is_list(field.type) else "text")]

    def digest(self, columns: list[Column]) -> str:
        spaces = r"E' \t\r\n'"
        values = (f"nullif(btrim({self.reference(c)}::text, {spaces}), '')" for c in columns)
        return f"hashtextextended(ARRAY[{', '.join(values)}]::text, 0)"

    def cause(self, error: Exception) -> str:
        cause = super().cause(error)
        # libpq gives no SQLSTATE for a failed connection, so only its text identifies this one.
        if "no password supplied" in cause:
            return f"{cause.strip()}. Set PGPASSWORD, or name another variable with password_env"
        return cause
