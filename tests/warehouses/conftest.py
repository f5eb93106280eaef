import os
from contextlib import closing

import pytest

from benchmarks import postgres
from tests.warehouses.bigquery_server import BigQueryServer


@pytest.fixture(scope="session")
def running_postgres():
    if postgres.programs() is None:
        required = os.environ.get("TOWERLINE_TEST_POSTGRESQL") == "required"
        (pytest.fail if required else pytest.skip)(
            "PostgreSQL is not installed: there is no initdb"
        )
    with postgres.server() as server:
        yield server


@pytest.fixture
def server(running_postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", running_postgres.password)
    return running_postgres


@pytest.fixture
def bigquery(monkeypatch):
    monkeypatch.setattr("towerline.data.sources.warehouses.bigquery.RETRY_SECONDS", 0.1)
    with closing(BigQueryServer()) as stand_in:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", stand_in.url)
        monkeypatch.setenv("BIGQUERY_STORAGE_EMULATOR_HOST", stand_in.storage_host)
        yield stand_in
