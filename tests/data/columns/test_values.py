import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.logs import assert_same, frame, schema
from towerline.data import ITEM, ingest, read_items, typed_table
from towerline.data.columns import types, values
from towerline.data.sources import source
from towerline.errors import TowerlineError


def typed(cells, kind):
    column = typed_table(pd.DataFrame({"c": pd.Series(cells, dtype=object)}), {"c": kind}).c
    return [v.tolist() if isinstance(v, np.ndarray) else None if pd.isna(v) else v for v in column]


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("number", ["1,234.5", "$3", "-2e1", "4 kg", "12,34,567"], [1234.5, 3, -20, 4, 1234567]),
        ("number", ["1.234", "2,5", "1\xa0000,25 €"], [1234, 2.5, 1000.25]),
        ("number", [1, "2", None, "n/a", float("inf"), "Free"], [1, 2, None, None, None, None]),
        ("number", ["(3)", "($1,200.50)", "2-", "1-2", "(new)"], [-3, -1200.5, -2, None, None]),
        ("number", [True, "FALSE"], [1, 0]),
        ("category", [3, 3.0, "3.0", " a ", "", True], ["3", "3", "3", "a", None, "true"]),
        ("categories", ["a| b||", None, ""], [["a", "b"], [], []]),
        ("categories", [["a|b", None], '["c"]', "['d', 1]"], [["a|b"], ["c"], ["d", "1"]]),
        ("categories", ["['a, b' 'c'\n 'd']", "[ 1 20]"], [["a, b", "c", "d"], ["1", "20"]]),
        ("categories", [[1, 2], []], [["1", "2"], []]),
        (
            "vector",
            ["[1, 2.5]", "1 2", "3|4", "", "[nan, 1]"],
            [[1, 2.5], [1, 2], [3, 4], None, None],
        ),
        ("vector", [np.array([1.0, 2.0]), None], [[1, 2], None]),
        ("text", ["  two words ", None], ["two words", None]),
    ],
)
def test_values_get_their_type(kind, cells, expected):
    assert typed(cells, kind) == expected


def test_absent_columns_are_empty():
    kinds = {name: name for name in ("category", "categories", "number", "text", "vector")}
    table = typed_table(pd.DataFrame(index=[5]), kinds)
    assert len(table.categories[0]) == 0
    assert table.drop(columns="categories").isna().all(axis=None)
    assert typed_table(pd.DataFrame(), kinds).shape == (0, 5)


def test_a_comma_that_could_mean_either_needs_the_setting():
    events = frame([("u", "a", "1,234"), ("u", "b", "12")], "price")
    item = {"item_id": "id", "price": "number"}
    with pytest.raises(TowerlineError, match=r"'price' has '1,234'.*files\.events\.decimal"):
        ingest(schema(item=item), events)
    for decimal, price in {",": 1.234, ".": 1234}.items():
        stated = schema(item=item, files={"events": {"decimal": decimal}})
        assert ingest(stated, events).items().price[0] == price


@pytest.mark.parametrize(
    ("second", "cause"),
    [("1 2 3", "same length"), ("photo.jpg", "holds 'photo.jpg'"), ("1 " * 5000, "limit of 4,096")],
)
def test_bad_vectors_name_their_column(second, cause):
    events = frame([("u", "a", "1 2"), ("u", "b", second)], "image")
    for items in (None, events):
        with pytest.raises(TowerlineError, match=f"'image'.*{cause}"):
            ingest(schema(item={"item_id": "id", "image": "vector"}), events, items=items)


def test_new_items_are_read_like_the_catalogue():
    columns = schema(item={"item_id": "id", "price": "number", "tags": "categories"})
    items = read_items(columns, pd.DataFrame({"item_id": [2, 10], "Price": ["2,5", "3"]}))
    assert items[[ITEM, "price"]].to_numpy().tolist() == [["10", 3], ["2", 2.5]]
    assert "tags" not in items


def test_a_later_word_hides_no_number_and_a_category_keeps_it():
    events = frame([("u", "a", 1, "12.5"), ("v", "a", 2, "n/a"), ("v", "b", 3, "5+")], "at", "size")
    log = ingest(schema(item={"item_id": "id", "size": "number"}, timestamp="at"), events)
    assert log.items()["size"].fillna(-1).tolist() == [12.5, -1]
    assert any("'5+' are no number" in note for note in log.profile.notes)
    log = ingest(schema(item={"item_id": "id", "size": "category"}, timestamp="at"), events)
    assert log.items()["size"][1] == "5+"


def test_columns_too_large_for_32_bit_offsets_give_the_same_log(monkeypatch):
    columns = schema(item={"item_id": "id", "image": "vector", "title": "text"})
    rows = [("u", f"i{n}", [n] * 40 if n else None, f"{n}" * 200) for n in range(5)]
    events = frame(rows, "image", "title")
    log, items = ingest(columns, events, items=events), read_items(columns, events)
    monkeypatch.setattr(values, "_LARGE_BYTES", 500)
    for module in (types, source):
        monkeypatch.setattr(module, "CHUNK_ROWS", 2)
    large = ingest(columns, events, items=events)
    assert_same(large, log)
    assert pq.read_schema(large.folder / "items.parquet").types[1:] == [
        pa.large_list(pa.float32()),
        pa.large_string(),
    ]
    pd.testing.assert_frame_equal(read_items(columns, events), items)
