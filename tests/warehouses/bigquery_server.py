"""A loopback BigQuery: the REST API's tables and jobs, and the Storage Read API's own protos.

sqlglot parses each query as GoogleSQL, and DuckDB runs it.
"""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import grpc
import pyarrow as pa
import sqlglot
from google.cloud.bigquery_storage_v1 import types
from sqlglot import exp

from tests.platforms.servers import Platform

PAGE_ROWS = 500
_TYPES = {
    "string": "STRING",
    "int": "INTEGER",
    "double": "FLOAT",
    "bool": "BOOLEAN",
    "timestamp": "TIMESTAMP",
    "date": "DATE",
    "decimal": "NUMERIC",
    "struct": "RECORD",
}


def _field(field):
    repeated = pa.types.is_list(field.type)
    kind = field.type.value_type if repeated else field.type
    return {
        "name": field.name,
        "mode": "REPEATED" if repeated else "NULLABLE",
        "type": next(name for start, name in _TYPES.items() if str(kind).startswith(start)),
        "fields": [_field(part) for part in kind] if pa.types.is_struct(kind) else [],
    }


def _schema(table):
    return {"fields": [_field(field) for field in table.schema]}


def _reference(name):
    return dict(zip(("projectId", "datasetId", "tableId"), name.split("."), strict=True))


def _selected(columns, paths):
    """The named columns and fields, in the table's order and still nested."""
    kept = {}
    for name, column in columns.items():
        inner = [path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")]
        if name in paths:
            kept[name] = column
        elif inner:
            fields = _selected(dict(zip(column.type.names, column.flatten(), strict=True)), inner)
            kept[name] = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return kept


class BigQueryServer(Platform):
    def __init__(self):
        super().__init__()
        self.tables, self.views, self.jobs = {}, set(), {}
        self.sessions, self.streams = [], {}
        self.breaks = []
        """The status with which each call to read rows, in turn, breaks off after one page."""
        self.recovers = True
        self.bytes_scanned = 0
        self.grpc = grpc.server(ThreadPoolExecutor(2))
        methods = {
            "CreateReadSession": grpc.unary_unary_rpc_method_handler(
                self._create,
                types.CreateReadSessionRequest.deserialize,
                types.ReadSession.serialize,
            ),
            "ReadRows": grpc.unary_stream_rpc_method_handler(
                self._read, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
            ),
        }
        service = "google.cloud.bigquery.storage.v1.BigQueryRead"
        self.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        self.storage_host = f"127.0.0.1:{self.grpc.add_insecure_port('127.0.0.1:0')}"
        self.grpc.start()

    def close(self):
        self.grpc.stop(None).wait()
        super().close()

    @property
    def queries(self):
        return [job["configuration"]["query"]["query"] for job in self.jobs.values()]

    def rows_sent(self):
        return [len(rows) for rows in self.streams.values()]

    def get_table(self, body, query, project, dataset, table):
        r"GET /bigquery/v2/projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)"
        if (name := f"{project}.{dataset}.{table}") not in self.tables:
            return 404
        kind = "VIEW" if name in self.views else "TABLE"
        return {
            "tableReference": _reference(name),
            "type": kind,
            "schema": _schema(self.tables[name]),
        }

    def insert_job(self, job, query, project):
        r"POST /bigquery/v2/projects/([^/]+)/jobs"
        config, name = job["configuration"], job["jobReference"]["jobId"]
        job["status"] = {"state": "DONE"}
        fault = None
        try:
            rows = self._run(config["query"]["query"])
        except (duckdb.Error, sqlglot.errors.SqlglotError) as error:
            fault = {"reason": "invalidQuery", "message": str(error)}
        if config.get("dryRun"):
            assert not fault, fault["message"]
            return job | {"statistics": {"query": {"schema": _schema(rows)}}}
        if self.bytes_scanned > int(config["query"]["maximumBytesBilled"]):
            message = "Query exceeded limit for bytes billed."
            fault = {"reason": "bytesBilledLimitExceeded", "message": message}
        if fault:
            job["status"] |= {"errorResult": fault, "errors": [fault]}
        else:
            self.tables[f"{project}._results.{name}"] = rows
            config["query"]["destinationTable"] = _reference(f"{project}._results.{name}")
        self.jobs[name] = job
        return job

    def get_job(self, body, query, name):
        r"GET /bigquery/v2/projects/[^/]+/jobs/([^/]+)"
        return self.jobs[name]

    def get_results(self, body, query, project, name):
        r"GET /bigquery/v2/projects/([^/]+)/queries/([^/]+)"
        rows = self.tables[f"{project}._results.{name}"]
        described = {"schema": _schema(rows), "totalRows": str(len(rows))}
        return {"jobReference": self.jobs[name]["jobReference"], "jobComplete": True, **described}

    def _run(self, query):
        tree = sqlglot.parse_one(query, "bigquery")
        with duckdb.connect(
            config={"threads": 1, "autoinstall_known_extensions": False}
        ) as database:
            database.execute("CREATE MACRO farm_fingerprint(x) AS (hash(x) >> 1)::BIGINT")
            for number, table in enumerate(list(tree.find_all(exp.Table))):
                start, wildcard, _ = (name := ".".join(p.name for p in table.parts)).partition("*")
                names = [n for n in self.tables if n == name or (wildcard and n.startswith(start))]
                if names:
                    database.register(f"t{number}", pa.concat_tables(map(self.tables.get, names)))
                    table.replace(exp.table_(f"t{number}", alias=table.alias or None))
            database.execute("SET TimeZone = 'UTC'")
            return database.sql(tree.sql("duckdb")).to_arrow_table()

    def _create(self, request, context):
        self.sessions.append(request)
        session = request.read_session
        name, options = ".".join(session.table.split("/")[1::2]), session.read_options
        if name in self.views or session.data_format != types.DataFormat.ARROW:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "only stored tables can be read")
        rows = self.tables[name]
        if options.row_restriction:
            rows = self._run(f"SELECT * FROM `{name}` WHERE {options.row_restriction}")
        if options.selected_fields:
            columns = {name: rows[name].combine_chunks() for name in rows.column_names}
            rows = pa.table(_selected(columns, list(options.selected_fields)))
        stream = f"streams/{len(self.streams)}"
        self.streams[stream] = rows.combine_chunks()
        return types.ReadSession(
            arrow_schema={"serialized_schema": rows.schema.serialize().to_pybytes()},
            streams=[{"name": stream}] if len(rows) else [],
        )

    def _read(self, request, context):
        if request.offset and not self.recovers:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the stream broke")
        status = self.breaks.pop(0) if self.breaks else None
        for batch in self.streams[request.read_stream][request.offset :].to_batches(PAGE_ROWS):
            page = {"serialized_record_batch": batch.serialize().to_pybytes()}
            yield types.ReadRowsResponse(arrow_record_batch=page, row_count=len(batch))
            if status:
                context.abort(status, "the stream broke")
