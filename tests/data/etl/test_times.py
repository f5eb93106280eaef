import pandas as pd
import pytest

from tests.data.logs import frame, schema, times
from towerline.data import ITEM, ingest
from towerline.errors import TowerlineError

MOMENTS = ["2024-03-04 15:30:00", "2024-03-25 09:05:00"]


def read(values, **layout):
    events = frame([("u", f"i{n}", value) for n, value in enumerate(values)], "at")
    return ingest(schema(timestamp="at", files={"events": layout}), events)


@pytest.mark.parametrize(
    "values",
    [
        ["2024-03-04T15:30:00Z", "2024-03-25T09:05:00.250Z"],
        ["2024-03-04T16:30:00+01:00", "2024-03-25 09:05:00"],
        ["2024-03-04 15:30:00.123456 UTC", "2024-03-25 04:05:00 -0500"],
        ["04/03/2024 15:30", "25/03/2024 09:05"],
        ["3/4/2024 3:30 PM", "3/25/2024 9:05 AM"],
        ["3/4/24 15:30", "3/25/24 9:05"],
        ["04.03.2024, 15:30", "25.03.24 09:05"],
        ["2024/03/04 15:30:00", "2024/3/25 9:05"],
        ["4 Mar 2024 15:30", "March 25, 2024 9:05 am"],
        ["Mon, 04 Mar 2024 15:30:00 GMT", "25-MAR-24 09:05"],
        [1709566200, 1711357500],
        ["1709566200000", "1711357500.5"],
        [1709566200_000_000, 1711357500_000_000_000],
        [20240304153000, 20240325090500],
        [45355.645833333, 45376.378472222],
        pd.to_datetime(MOMENTS).tz_localize("UTC").tz_convert("Asia/Tokyo"),
    ],
    ids=lambda values: str(values[0]),
)
def test_usual_spellings(values):
    assert times(read(values)) == MOMENTS


def test_dates_without_times():
    for values in ([20240304], ["2024-03-04"], [pd.Timestamp("2024-03-04").date()]):
        assert times(read(values)) == ["2024-03-04 00:00:00"]


def test_dates_that_could_be_read_either_way_need_the_setting():
    with pytest.raises(TowerlineError, match=r"'03/04/2011'.*files\.events\.date_format"):
        read(["03/04/2011", "05/04/2011"])
    assert times(read(["03/04/2011"], date_format="%d/%m/%Y")) == ["2011-04-03 00:00:00"]
    assert times(read(["03/04/2011"], date_format="%m/%d/%Y")) == ["2011-03-04 00:00:00"]


def test_dates_written_both_ways_are_refused():
    with pytest.raises(TowerlineError, match=r"day first in '25/03/2011' .* '03/25/2011'"):
        read(["25/03/2011", "03/25/2011"])


def test_one_daily_file_settles_the_order_for_all(tmp_path):
    for day in ("03", "13"):
        (tmp_path / f"{day}.csv").write_text(f"user_id,item_id,at\nu,i,{day}/04/2011\n")
    assert times(ingest(schema(timestamp="at"), tmp_path))[0] == "2011-04-03 00:00:00"


def test_a_few_unreadable_times_are_counted_and_many_stop_the_run():
    bad = ["yesterday", "9999-12-31", "0001-01-01", "2024-02-30", None]
    assert read(MOMENTS * 15 + bad).profile.dropped == {"no readable time": 5}
    with pytest.raises(TowerlineError, match=r"at='yesterday'.*date_format"):
        read(MOMENTS + bad)


def test_a_wrong_pattern_names_the_setting():
    with pytest.raises(TowerlineError, match=r"files\.events\.date_format"):
        read(MOMENTS, date_format="%Q")


@pytest.mark.parametrize(
    "values",
    [
        ["2", "10", "100"],
        [2**62, 2**62 + 1, 2**62 + 2],
        [-0.5, 0.25, 0.3],
        ["31/12/2023", "01/01/2024", "02/01/2024"],
    ],
)
def test_an_order_column_orders_by_value(values):
    events = frame(zip("uuu", "cab", values, strict=True), "n")
    assert ingest(schema(order="n"), events[::-1]).events()[ITEM].tolist() == list("cab")
