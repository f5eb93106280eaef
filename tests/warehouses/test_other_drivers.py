"""SQLite's and DuckDB's ADBC drivers, which Towerline has no SQL of their own for."""

import sys

import adbc_driver_duckdb.dbapi
import adbc_driver_sqlite.dbapi
import pytest

from tests.data.logs import settings
from tests.warehouses.logs import TIMED, arrow, from_csv, visits, with_ties
from towerline import TowerlineError, ingest

DRIVERS = {"sqlite": adbc_driver_sqlite.dbapi, "duckdb": adbc_driver_duckdb.dbapi}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("times", ["timestamps", "milliseconds"])
def test_ties_and_the_window_are_as_in_csv(driver, times, tmp_path):
    frame = with_ties(visits())
    if times == "milliseconds":
        frame["at"] = frame["at"].dt.as_unit("ms").astype("int64")
    with DRIVERS[driver].connect(str(tmp_path / "shop.db")) as database:
        with database.cursor() as cursor:
            cursor.adbc_ingest("log", arrow(frame))
        database.commit()
    window = "data.window_days=20"
    log = ingest(TIMED, f"{driver}://{tmp_path}/shop.db?table=log", settings=settings(window))
    assert log.profile.fingerprint == from_csv(frame, tmp_path, TIMED, window).profile.fingerprint
    assert log.profile.dropped["exact duplicate"] == 2
    # SQLite keeps timestamps as text.
    assert (log.profile.rows < len(frame)) == ((driver, times) != ("sqlite", "timestamps"))


def test_a_missing_database_file_is_not_created(tmp_path):
    with pytest.raises(TowerlineError, match="there is no file"):
        ingest(TIMED, f"sqlite://{tmp_path}/typo.db?table=log")
    assert list(tmp_path.iterdir()) == []


def test_a_missing_driver_or_extra_is_named(monkeypatch):
    with pytest.raises(TowerlineError, match="install adbc-driver-nosuchdb"):
        ingest(TIMED, "nosuchdb://127.0.0.1/shop?table=log")
    monkeypatch.setitem(sys.modules, "towerline.data.sources.warehouses.bigquery", None)
    with pytest.raises(TowerlineError, match=r"install towerline\[bigquery\]"):
        ingest(TIMED, "bq://my-shop.web.events")
