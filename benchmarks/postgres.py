"""A PostgreSQL server of its own on loopback, for the warehouse benchmark and the tests."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from adbc_driver_postgresql import dbapi


@dataclass(frozen=True)
class Server:
    port: int
    password: str

    @property
    def uri(self) -> str:
        return f"postgresql://owner@127.0.0.1:{self.port}/postgres"

    def connect(self) -> dbapi.Connection:
        return dbapi.connect(f"{self.uri}?password={self.password}", autocommit=True)

    def execute(self, *statements: str) -> None:
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.executescript(statement)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()

    def load(self, table: str, rows: pa.Table | pa.RecordBatchReader) -> None:
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table, rows, mode="replace")


def programs() -> Path | None:
    """The folder with `initdb` and `pg_ctl`. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


@contextmanager
def server() -> Iterator[Server]:
    """Start a server that asks for a password, and remove it afterwards."""
    if (folder := programs()) is None:
        raise SystemExit("PostgreSQL is not installed: there is no initdb")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="postgres-") as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        started = Server(probe.getsockname()[1], secrets.token_hex(8))
        probe.close()
        Path(home, "password").write_text(started.password)
        if user:
            shutil.chown(home, user)
            shutil.chown(Path(home, "password"), user)

        def run(program: str, *arguments: str) -> None:
            command = [str(folder / program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        login = ["--username=owner", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-h 127.0.0.1 -p {started.port} -k '' -F"
        run("pg_ctl", "start", "--log=log", f"--options={options}")
        try:
            yield started
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
