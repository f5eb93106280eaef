"""Inputs that are not one row for each event or item."""

import json

import pandas as pd
import pytest

from tests.data.logs import START, assert_same, frame, pairs, read_text, schema
from towerline.data import ITEM, ingest, read_items
from towerline.errors import TowerlineError


def saved(rows, folder):
    """The rows as a DataFrame and in each kind of file."""
    rows.to_parquet(folder / "rows.parquet")
    rows.to_json(folder / "rows.jsonl", orient="records", lines=True)
    rows.to_csv(folder / "python.csv", index=False)
    pd.read_parquet(folder / "rows.parquet").to_csv(folder / "numpy.csv", index=False)
    return [rows, *sorted(folder.iterdir())]


@pytest.mark.parametrize("ids", [("a", "b c", "d"), (1, 20, 3)])
def test_a_list_of_items_is_an_event_for_each(ids, tmp_path):
    a, b, c = ids
    rows = [(f"u{n}", [a, b], START + n) for n in range(3)] + [("v", [c], START), ("w", [], START)]
    flat = [(user, item, at) for user, items, at in rows for item in items]
    columns = schema(timestamp="at")
    for source in saved(frame(rows, "at"), tmp_path):
        log = ingest(columns, source)
        assert_same(log, ingest(columns, frame(flat, "at")))
        assert log.profile.dropped == {"no item": 1}


def test_lists_beside_the_items_are_opened_with_them_unless_they_are_categories(tmp_path):
    columns = schema(timestamp="at", context={"tags": "categories"}, ignore="shown=0")
    names = ["at", "shown", "tags"]
    rows = [("u", ["a", "b"], [START + 9, START], [1, 1], ["x", "y"])]
    rows += [("v", ["a", "b"], [START, START + 5], [0, 1], ["y", "z"])]
    flat = [("u", "a", START + 9, 1, "x|y"), ("u", "b", START, 1, "x|y")]
    flat += [("v", "b", START + 5, 1, "y|z")]
    for source in saved(frame(rows, *names), tmp_path):
        assert_same(ingest(columns, source), ingest(columns, frame(flat, *names)))


def test_a_list_of_records_gives_columns(tmp_path):
    item = {"lines.sku": "id", "lines.about.colour": "category"}
    columns = schema(item=item, timestamp="lines.at")
    flat = [("u", "a", "red", START), ("u", "b", None, START + 1), ("v", "a", "red", START)]
    lines = [{"sku": sku, "about": {"colour": colour}, "at": at} for _, sku, colour, at in flat]
    rows = pd.DataFrame({"user_id": ["u", "v"], "lines": [lines[:2], lines[2:]]})
    expected = ingest(columns, pd.DataFrame(flat, columns=["user_id", *item, "lines.at"]))
    for source in saved(rows, tmp_path):
        assert_same(ingest(columns, source), expected)
    with pytest.raises(TowerlineError, match=r"no column 'lines\.skus'.*nearest is 'lines\.sku'"):
        ingest(schema(item={"lines.skus": "id"}), rows)


def test_an_id_in_brackets_stays_and_a_list_that_was_cut_is_counted(tmp_path):
    log = read_text(tmp_path, "user_id,item_id\nu,[REC] 2\nu,[deleted]\nu,Up\nu,Up\nu,['a\n")
    assert log.item_ids.tolist() == ["Up", "[REC] 2", "[deleted]"]
    assert log.profile.dropped == {"no item": 1}


def test_a_dotted_name_is_not_found_in_a_plain_column():
    with pytest.raises(TowerlineError, match=r"no column 'user_id\.age'"):
        ingest(schema(context={"user_id.age": "number"}), frame([("u", "a")]))


PROPERTIES = pd.DataFrame(
    [
        *(("a", "Price", "9.5", 10), ("a", "Price", "99", 9), ("a", "tag", "x", 1)),
        *(("a", "tag", "y", 2), ("b", "tag", "y", 1), ("b", "Price", "3", 1)),
        *(("c", "colour", "red", 1), ("c", "tag", None, 1)),
    ],
    columns=["item_id", "property", "value", "timestamp"],
)


def test_a_table_of_keys_and_values_is_read_as_columns():
    columns = schema(item={"item_id": "id", "price": "number", "tag": "categories"})
    wide = pd.DataFrame({"item_id": [*"abc"], "price": [9.5, 3, None], "tag": ["x|y", "y", ""]})
    events = frame([("u", "a")])
    for rows in (PROPERTIES, PROPERTIES[::-1]):
        assert_same(ingest(columns, events, items=rows), ingest(columns, events, items=wide))


def test_keys_and_values_are_no_features_and_the_message_has_those_that_are():
    mistaken = schema(item={"item_id": "id", "property": "category", "value": "number"})
    with pytest.raises(TowerlineError, match="a row for each id and property") as refusal:
        read_items(mistaken, PROPERTIES)
    listed = json.loads(str(refusal.value).split("type: ")[1])
    items = read_items(schema(item={"item_id": "id", **listed}), PROPERTIES)
    assert (items.Price[0], items.colour[2]) == (9.5, "red")


def test_a_table_may_have_ordinary_columns_named_name_and_value():
    rows = pd.DataFrame({"item_id": [*"aab"], "name": ["Cup", "Cup", "Pot"], "value": [1, 1, 2]})
    items = read_items(schema(item={"item_id": "id", "name": "text", "value": "number"}), rows)
    assert items[[ITEM, "value"]].to_numpy().tolist() == [["a", 1], ["b", 2]]


def test_orders_and_lines_in_two_files_get_a_join_that_works(tmp_path, monkeypatch):
    (folder := tmp_path / "ann's export").mkdir()
    (folder / "lines.csv").write_text("Order No;item_id\n1;007\n1;8\n2;8\n")
    (folder / "orders.csv").write_text("Order No,user_id\n1,u\n2,v\n")
    with pytest.raises(TowerlineError, match=r"lines\.csv has the items.*on 'Order No'") as refusal:
        ingest(schema(), folder)
    monkeypatch.chdir(tmp_path)
    exec(str(refusal.value).split("In Python: ")[1])
    assert pairs(ingest(schema(), "events.parquet")) == [("u", "007"), ("u", "8"), ("v", "8")]
