"""BigQuery's real clients, against the loopback server."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from grpc import StatusCode

from tests.data.logs import schema, settings
from tests.warehouses.logs import TIMED, arrow, from_csv, visits, with_ties
from towerline import TowerlineError, ingest

NAME = "my-shop.web.events"
URI = f"bq://{NAME}"
QUERY = {"uri": "bq://my-shop", "query": f"SELECT * FROM `{NAME}` -- all of it\n;"}
FRAME = visits()


@pytest.fixture(autouse=True)
def events(bigquery):
    bigquery.tables[NAME] = arrow(FRAME)


def test_a_table_is_read_without_a_query_or_its_other_columns(bigquery, tmp_path):
    assert ingest(TIMED, URI).profile == from_csv(FRAME, tmp_path).profile
    (request,) = bigquery.sessions
    assert request.read_session.read_options.selected_fields == ["user_id", "item_id", "at"]
    assert (request.parent, bigquery.queries) == ("projects/my-shop", [])


@pytest.mark.parametrize("form", ["table", "view", "wildcard", "query"])
def test_each_form_gives_the_csvs_window_from_part_of_the_rows(form, bigquery, tmp_path):
    bigquery.views = {NAME} if form == "view" else set()
    source = {"wildcard": "bq://my-shop.web.ev*", "query": QUERY}.get(form, URI)
    log = ingest(TIMED, source, settings=settings("data.window_days=20"))
    expected = from_csv(FRAME, tmp_path, TIMED, "data.window_days=20")
    assert log.profile.fingerprint == expected.profile.fingerprint
    assert max(bigquery.rows_sent()) < len(FRAME) / 2
    assert "email" not in str(bigquery.queries)


def test_ties_are_settled_by_a_digest_of_the_other_columns(bigquery, tmp_path):
    bigquery.tables[NAME] = arrow(with_ties(FRAME))
    log = ingest(TIMED, URI)
    assert log.profile == from_csv(with_ties(FRAME), tmp_path).profile
    assert log.profile.dropped == {"exact duplicate": 2}
    assert "@shop.test" not in str([rows.to_pydict() for rows in bigquery.streams.values()])


def test_the_columns_of_conditions_are_read(bigquery, tmp_path):
    frame = FRAME.assign(is_test=FRAME.index % 9 == 0)
    bigquery.tables[NAME] = arrow(frame)
    columns = schema(timestamp="at", ignore=["is_test=true"])
    log = ingest(columns, URI)
    assert log.profile == from_csv(frame, tmp_path, columns).profile
    assert log.profile.dropped == {"ignored by is_test=true": 400}


def test_dislikes_and_ties_from_before_the_window_count_as_in_csv(bigquery, tmp_path):
    # Long ago, u1 sent back their one item 7, and one of two of item 8.
    old = FRAME.iloc[[5, 99, 5, 5, 99]].assign(user_id="u1", item_id=[7, 7, 8, 8, 8])
    old = old.assign(quantity=[1, -1, 1, 1, -1], email=list("abcde"))
    others = FRAME.query("user_id != 'u1' or item_id > 8").assign(quantity=1)
    bigquery.tables[NAME] = arrow(frame := pd.concat([others, old]))
    columns, window = schema(timestamp="at", dislike=["quantity<0"]), "data.window_days=20"
    log = ingest(columns, URI, settings=settings(window))
    assert log.profile == from_csv(frame, tmp_path, columns, window).profile
    assert log.profile.dislikes == 1


@pytest.mark.parametrize("is_view", [False, True])
def test_records_numerics_and_arrays_read_as_in_an_export(is_view, bigquery):
    bigquery.views = {"my-shop.web.items"} if is_view else set()
    bigquery.tables["my-shop.web.items"] = pa.table(
        {
            "item_id": pa.array([Decimal(n) for n in range(50)], pa.decimal128(38, 9)),
            "size": pa.array([Decimal("10.50")] * 50, pa.decimal128(38, 9)),
            "tags": [["a", "b"]] * 50,
            "the seller": [{"city": "Rome", "iban": "IT60"}] * 50,
        }
    )
    features = {"size": "category", "tags": "categories", "the seller.city": "category"}
    log = ingest(schema(item={"item_id": "id", **features}), URI, items="bq://my-shop.web.items")
    items = log.items()
    assert sorted(items["_item"]) == sorted(map(str, range(50)))
    assert [items["size"][0], *items["tags"][0], items["the seller.city"][0]] == [
        "10.5",
        "a",
        "b",
        "Rome",
    ]
    assert "IT60" not in str([rows.to_pydict() for rows in bigquery.streams.values()])


def test_each_record_in_a_list_of_items_is_an_event(bigquery):
    orders = FRAME.drop(columns="item_id")
    orders["items"] = [[{"sku": f"s{n}"}, {"sku": "bag"}] for n in FRAME.item_id]
    bigquery.tables[NAME] = arrow(orders)
    columns = schema(item={"items.sku": "id"}, timestamp="at")
    assert ingest(columns, URI).profile == ingest(columns, orders).profile
    assert "email" not in bigquery.sessions[0].read_session.read_options.selected_fields


def test_another_project_pays_and_a_dear_query_is_refused(bigquery):
    bigquery.views, bigquery.bytes_scanned = {NAME}, 2 * 10**12
    with pytest.raises(TowerlineError, match=r"exceeded limit for bytes billed.*max_gb_billed"):
        ingest(TIMED, URI)
    assert ingest(TIMED, f"{URI}?project=payer&max_gb_billed=3000").count() == len(FRAME)
    assert [job["jobReference"]["projectId"] for job in bigquery.jobs.values()] == [
        "my-shop",
        "payer",
    ]
    assert bigquery.sessions[0].parent == "projects/payer"


def test_a_dropped_stream_is_resumed_with_no_row_lost_or_repeated(bigquery, tmp_path):
    bigquery.breaks = [StatusCode.UNAVAILABLE] * 2
    assert ingest(TIMED, URI).profile == from_csv(FRAME, tmp_path).profile
    assert bigquery.breaks == []


@pytest.mark.parametrize("status", [StatusCode.FAILED_PRECONDITION, StatusCode.UNAVAILABLE])
def test_a_stream_that_cannot_be_resumed_leaves_no_log(status, bigquery, tmp_path):
    bigquery.breaks, bigquery.recovers = [status], False
    with pytest.raises(TowerlineError, match=f"^{URI}: .*the stream broke"):
        ingest(TIMED, URI, into=tmp_path / "log")
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("bq://my-shop.web.absent", "404"),
        (QUERY | {"query": f"SELECT nonsense FROM `{NAME}`"}, "nonsense"),
        (QUERY | {"query": f"SELECT * FROM `{NAME}` WHERE FALSE"}, "there are no rows"),
        (QUERY | {"query": f"SELECT user_id, item_id FROM `{NAME}`"}, "no column 'at'"),
    ],
)
def test_a_failure_is_one_line_that_names_the_source(source, cause):
    with pytest.raises(TowerlineError, match=f"^bq://my-shop.*{cause}") as refusal:
        ingest(TIMED, source, settings=settings("data.window_days=20"))
    assert "\n" not in str(refusal.value)
