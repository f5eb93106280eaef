"""Where a run's schema and tables are: files, bucket folders, or tables in a warehouse."""

import glob
import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, field_validator, model_validator

from towerline.errors import TowerlineError
from towerline.strict import StrictModel, without_passwords

BUCKET_SCHEMES = ("gs://", "s3://", "minio://")
VARIABLE_NAME = r"[A-Z_][A-Z0-9_]*"
_URI = r"[A-Za-z][A-Za-z0-9+]*://"
_DRIVERS = {"bq": "bigquery", "postgres": "postgresql"}
_NO_PASSWORD = (
    "it holds a password, which would be stored with the run. Put the password in an environment "
    "variable and name that with password_env, as in ...?table=events&password_env=DB_PASSWORD"
)


class Table(StrictModel):
    """A table or a query in a warehouse. Any other key may also be a parameter of `uri`."""

    uri: str
    """`bq://PROJECT.DATASET.TABLE`, `bq://PROJECT` for a query, or `DRIVER://USER@HOST/DB`."""
    table: str | None = Field(None, min_length=1)
    """A table or view, as `NAME` or `SCHEMA.NAME`."""
    query: str | None = Field(None, min_length=1)
    """One SELECT statement, in place of a table."""
    password_env: str | None = None
    """The environment variable that holds the password."""
    driver: str | None = Field(None, pattern=r"^\w+$")
    """The ADBC driver, where the URI's scheme is not its name."""
    project: str | None = None
    """BigQuery: the project that pays. By default, the one in `uri`."""
    max_gb_billed: float = Field(1000, gt=0)
    """BigQuery: a query that would scan more fails, at no cost."""

    @model_validator(mode="before")
    @classmethod
    def _take_parameters(cls, values: Any) -> Any:
        uri = values.get("uri") if isinstance(values, dict) else None
        if not isinstance(uri, str):
            return values
        if without_passwords(uri) != uri:
            raise ValueError(_NO_PASSWORD)
        if not re.match(_URI, uri):
            raise ValueError("uri: write it as in postgresql://USER@HOST/DATABASE or bq://PROJECT")
        address, _, parameters = uri.partition("?")
        ours, drivers = {}, []
        for parameter in filter(None, parameters.split("&")):
            key, _, value = parameter.partition("=")
            if key in cls.model_fields:
                ours[key] = unquote(value)
            else:
                drivers.append(parameter)
        return ours | values | {"uri": f"{address}?{'&'.join(drivers)}" if drivers else address}

    @field_validator("password_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(VARIABLE_NAME, name):
            raise ValueError("give the name of a variable, in capitals, and not the password")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind == "bigquery":
            if self.table or self.password_env or re.search("[/?]", self.address):
                raise ValueError("BigQuery takes bq://PROJECT.DATASET.TABLE, and no password")
            if self.address.rpartition(":")[2].count(".") != (0 if self.query else 2):
                raise ValueError("write bq://PROJECT.DATASET.TABLE, or bq://PROJECT and a query")
        elif self.model_fields_set & {"project", "max_gb_billed"}:
            raise ValueError("'project' and 'max_gb_billed' are for BigQuery alone")
        elif self.table and self.query:
            raise ValueError("give 'table' or 'query', not both")
        elif not (self.table or self.query):
            raise ValueError(
                f"{self.uri} names no table; add ?table=NAME, or give a query. "
                "Files can be local, or under gs:// or s3://"
            )
        return self

    @property
    def kind(self) -> str:
        """`bigquery`, or the name of an ADBC driver."""
        scheme = self.uri.partition("://")[0].lower()
        return self.driver or _DRIVERS.get(scheme, scheme)

    @property
    def address(self) -> str:
        return self.uri.partition("://")[2]

    @property
    def is_file(self) -> bool:
        return self.kind in ("sqlite", "duckdb")

    def __str__(self) -> str:
        """What messages and records call it."""
        part = f" (table {self.table})" if self.table else " (query)" if self.query else ""
        return self.uri.partition("?")[0] + part


def parse_input(given: Any, name: str) -> Any:
    """A warehouse's URI, mapping or JSON text as a `Table`, and anything else as it is."""
    try:
        values = _table_values(given)
    except ValueError as error:
        raise TowerlineError(f"{name}: {error}") from None
    return given if values is None else Table.checked(values, name)


def input_parameter(location: str | Table | None) -> str:
    """An input as the text of a pipeline parameter, which `parse_input` reads back."""
    if isinstance(location, Table):
        return location.model_dump_json(exclude_defaults=True)
    return location or ""


def _table_values(given: Any) -> dict[str, Any] | None:
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, str) or given.startswith(BUCKET_SCHEMES):
        return None
    if re.match(r'\s*\{\s*"', given):
        return json.loads(given)
    if re.match(_URI, given):
        return {"uri": given}
    # A connection string of another form would be taken for a path, and shown as one.
    if re.search(r"(?i)://|\b(password|pwd)\s*=", given) and without_passwords(given) != given:
        raise ValueError(_NO_PASSWORD)
    return None


def _location(given: Any) -> Any:
    if (values := _table_values(given)) is not None:
        return Table.model_validate(values)
    if given is None or isinstance(given, Table):
        return given
    if not isinstance(given, str | Path) or not str(given).strip():
        raise ValueError("give one path, glob or URI, or 'uri' with 'table' or 'query'")
    return str(given)


Location = Annotated[str | Table | None, BeforeValidator(_location)]

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "schema"')  # It hides a deprecated method.

    class InputSettings(StrictModel):
        """What to read. Flags win, and a relative path starts at the settings file's folder."""

        schema: str | None = Field(None, min_length=1)  # type: ignore[assignment]
        """The schema file, JSON or YAML."""
        events: Location = None
        """A file, folder or glob (local, `gs://` or `s3://`), or a [warehouse](warehouses.md)."""
        users: Location = None
        """A table of user columns, in the same forms."""
        items: Location = None
        """A table of item columns, in the same forms."""


def relative_to(folder: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    """The `inputs` of a settings file in `folder`, with each relative path starting there."""

    def located(value: Any) -> Any:
        if not isinstance(value, str) or not value.strip() or re.search(r"^\s*[~{]|://", value):
            return value
        is_glob = glob.escape(value) != value and not (folder / value).exists()
        return str(Path(glob.escape(str(folder)) if is_glob else folder, value))

    return {name: located(value) for name, value in inputs.items()}
