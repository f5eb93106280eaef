"""BigQuery, through the Storage Read API. A query is run first, and its result read that way."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import grpc
import pyarrow as pa
import pyarrow.compute as pc
from google.api_core.exceptions import GoogleAPIError, ServiceUnavailable
from google.api_core.retry import Retry, if_exception_type
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryReadClient, types
from google.cloud.bigquery_storage_v1.services.big_query_read import transports

from towerline.data.columns.cells import flatten_structs
from towerline.data.sources.warehouses.base import Column, Warehouse, not_before

# How long a call is retried through an outage. The clients' own limits are up to a day.
RETRY_SECONDS = 120.0
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("TIMESTAMP", "DATETIME", "DATE"), "time"),
    **dict.fromkeys(("INTEGER", "INT64", "FLOAT", "FLOAT64"), "number"),
    "STRING": "text",
}


class BigQuery(Warehouse):
    """Credentials are Google's application defaults. An emulator gets none."""

    failures = (GoogleAPIError, GoogleAuthError, *Warehouse.failures)

    def quoted(self, name: str) -> str:
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"

    def table_name(self) -> str:
        return self.quoted(self.table.address)

    def describe(self) -> list[Column]:
        described = self._table or self._job(f"SELECT * FROM {self.relation()}", dry_run=True)
        return list(_columns(described.schema or ()))

    def digest(self, columns: list[Column]) -> str:
        values = []
        for number, column in enumerate(columns):
            value = self.reference(column)
            trimmed = f"NULLIF(TRIM({value}), '')" if column.kind == "text" else value
            values.append(f"{trimmed} AS c{number}")
        return f"FARM_FINGERPRINT(TO_JSON_STRING(STRUCT({', '.join(values)})))"

    def select(
        self, columns: list[Column], digest: str | None, since: tuple[Column, int] | None
    ) -> Iterator[pa.Table]:
        """A stored table is read as it is, which runs no query. Views need one."""
        if digest or not self._table or self._table.table_type not in ("TABLE", "SNAPSHOT"):
            yield from super().select(columns, digest, since)
            return
        names = [column.name for column in columns]
        where = not_before(".".join(map(self.quoted, since[0].path)), *since) if since else ""
        yield from self._stream(self._table.reference, names, where)

    def execute(self, query: str) -> Iterator[pa.Table]:
        job = self._job(query)
        job.result(max_results=0, retry=self._retry)
        yield from self._stream(job.destination, [], "")

    def cause(self, error: Exception) -> str:
        if isinstance(error, GoogleAuthError):
            login = "gcloud auth application-default login"
            return f"no usable Google credentials; try `{login}`: {error}"
        # The REST client's own text adds the URL and the whole query.
        faults = [fault for fault in getattr(error, "errors", ()) if isinstance(fault, dict)]
        cause = "; ".join(fault.get("message", "") for fault in faults) or str(error)
        if any(fault.get("reason") == "bytesBilledLimitExceeded" for fault in faults):
            return f"{cause} Raise this input's max_gb_billed if the cost is intended"
        return cause

    def _job(self, query: str, *, dry_run: bool = False) -> bigquery.QueryJob:
        config = bigquery.QueryJobConfig(
            dry_run=dry_run,
            maximum_bytes_billed=round(self.table.max_gb_billed * 1e9),
            labels={"application": "towerline"},
        )
        return self._client.query(query, config, retry=self._retry)

    def _stream(
        self, table: bigquery.TableReference, fields: list[str], where: str
    ) -> Iterator[pa.Table]:
        """A session reads one snapshot, and the client resumes a broken stream at its offset."""
        wanted = types.ReadSession(
            table=table.to_bqstorage(),
            data_format=types.DataFormat.ARROW,
            read_options={"selected_fields": fields, "row_restriction": where},
        )
        retry = Retry(if_exception_type(ServiceUnavailable), timeout=RETRY_SECONDS)
        with _read_client() as client:
            session = client.create_read_session(
                parent=f"projects/{self._project}",
                read_session=wanted,
                max_stream_count=1,
                retry=retry,
            )
            for stream in session.streams:
                schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
                for page in client.read_rows(stream.name, retry=retry):  # type: ignore[arg-type]
                    rows = pa.py_buffer(page.arrow_record_batch.serialized_record_batch)
                    batch = pa.ipc.read_record_batch(rows, schema)
                    yield _plain_decimals(flatten_structs(pa.table(batch)))

    @cached_property
    def _table(self) -> bigquery.Table | None:
        """None for a query, and for a wildcard such as `events_*`, which only SQL can name."""
        if self.table.query or self.table.address.endswith("*"):
            return None
        project, dataset, name = self.table.address.rsplit(".", 2)
        reference = bigquery.DatasetReference(project, dataset).table(name)
        return self._client.get_table(reference, retry=self._retry)

    @property
    def _project(self) -> str:
        # Never the credentials' own: on Vertex that is a project of Google's.
        address = self.table.address
        return self.table.project or (address if self.table.query else address.rsplit(".", 2)[0])

    @cached_property
    def _client(self) -> bigquery.Client:
        emulated = os.environ.get("BIGQUERY_EMULATOR_HOST")
        return bigquery.Client(self._project, AnonymousCredentials() if emulated else None)

    @property
    def _retry(self) -> Retry:
        return bigquery.DEFAULT_RETRY.with_timeout(RETRY_SECONDS)


def _read_client() -> BigQueryReadClient:
    if not (emulator := os.environ.get("BIGQUERY_EMULATOR_HOST")):
        return BigQueryReadClient()
    host = os.environ.get("BIGQUERY_STORAGE_EMULATOR_HOST", emulator).removeprefix("http://")
    channel = grpc.insecure_channel(host, [("grpc.max_receive_message_length", -1)])
    return BigQueryReadClient(transport=transports.BigQueryReadGrpcTransport(channel=channel))


def _columns(
    fields: Iterable[bigquery.SchemaField], parents: tuple[str, ...] = ()
) -> Iterator[Column]:
    for field in fields:
        path = (*parents, field.name)
        if field.mode == "REPEATED":
            yield Column(path, "other")
        elif field.fields:
            yield from _columns(field.fields, path)
        else:
            yield Column(path, _KINDS.get(field.field_type, "other"))


def _plain_decimals(table: pa.Table) -> pa.Table:
    """NUMERIC always has nine decimals in Arrow, so the id 7 would read 7.000000000."""
    for number, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            text = table[number].cast(pa.string())
            text = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$|^(0)E.*", r"\1\2")
            table = table.set_column(number, field.name, text)
    return table
