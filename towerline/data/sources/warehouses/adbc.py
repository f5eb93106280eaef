"""Any database that has an ADBC driver and takes standard SQL."""

import csv
import importlib
import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from adbc_driver_manager import AdbcStatusCode, Error, dbapi

from towerline.data.sources.warehouses.base import Column, Warehouse, WarehouseError
from towerline.strict import without_passwords


class AdbcWarehouse(Warehouse):
    """Each statement has a connection of its own, so none idles while ingest works."""

    failures = (Error, *Warehouse.failures)
    statement_options: tuple[tuple[str, str], ...] = ()

    def table_name(self) -> str:
        # A part that holds a dot is written in double quotes, as in SQL.
        return ".".join(map(self.quoted, next(csv.reader([self.table.table or ""], delimiter="."))))

    def describe(self) -> list[Column]:
        with self._reader(f"SELECT * FROM {self.relation()} WHERE 1 = 0") as reader:
            return [column for field in reader.schema for column in self.columns_of(field)]

    def columns_of(self, field: pa.Field, parents: tuple[str, ...] = ()) -> list[Column]:
        path, kind = (*parents, field.name), field.type
        if pa.types.is_struct(kind):
            return [column for part in kind for column in self.columns_of(part, path)]
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return [Column(path, "time")]
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        return [Column(path, "number" if is_number else "other")]

    def execute(self, query: str) -> Iterator[pa.Table]:
        with self._reader(query) as reader:
            for batch in reader:
                yield pa.table(batch)

    def connect(self) -> dbapi.Connection:
        """Through the driver's Python package or, failing that, the driver manager's manifests."""
        target, password = self.table.uri, self.password()
        if self.table.is_file:
            target = unquote(self.table.address)
            if not Path(target).is_file():  # The driver would create it.
                raise WarehouseError(f"{self.table}: there is no file {target}")
        options = {"db_kwargs": {"password": password}} if password else {}
        package = f"adbc_driver_{self.table.kind}"
        if importlib.util.find_spec(package):
            driver = importlib.import_module(f"{package}.dbapi")
            return driver.connect(target, autocommit=True, **options)
        try:
            return dbapi.connect(
                self.table.kind, target, autocommit=True, db_kwargs=options.get("db_kwargs")
            )
        except Error as error:
            if error.status_code != AdbcStatusCode.NOT_FOUND:
                raise
            # A driver can return this status too, so the original message is kept.
            cause = without_passwords(self.cause(error)).partition("\n")[0]
            raise WarehouseError(
                f"{self.table}: no ADBC driver is installed for it; install "
                f"adbc-driver-{self.table.kind} ({cause})"
            ) from None

    def password(self) -> str | None:
        name = self.table.password_env
        if name and not os.environ.get(name):
            raise WarehouseError(f"{self.table}: the variable {name} (password_env) is not set")
        return name and os.environ[name]

    def cause(self, error: Exception) -> str:
        text = str(error)
        if password := self.password():
            text = text.replace(quote(password, safe=""), "***").replace(password, "***")
        # Strip the server's echo of the generated query.
        return re.sub(r"(?s)\n(LINE \d+:.*?\^|\s*Query was:.*)", "", text)

    @contextmanager
    def _reader(self, query: str) -> Iterator[pa.RecordBatchReader]:
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**dict(self.statement_options))
            cursor.execute(query)
            try:
                yield cursor.fetch_record_batch()
            except GeneratorExit:
                with suppress(Error):  # Otherwise the server keeps sending rows.
                    cursor.adbc_cancel()
                raise
