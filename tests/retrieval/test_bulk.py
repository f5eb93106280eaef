import csv
import json

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from towerline import TowerlineError
from towerline.retrieval import Options, bulk
from towerline.retrieval.list_files import write_blocks


def rows_of(retriever, k, **rules):
    users = retriever.user_ids
    lists = retriever.recommend(users, k, **rules)
    return bulk.as_rows(retriever.answerer, "user_id", users, lists, Options(**rules)).to_pandas()


def write_lists(retriever, file, k, shard=0, shards=1, **rules):
    users = bulk.share_of(retriever.user_ids, shard, shards)
    return write_blocks(bulk.user_lists(retriever.answerer, users, k, Options(**rules)), file)


def read_json_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def one_row_each(ids):
    return pa.table({"user_id": ids, "item_id": ids, "score": [-0.5] * len(ids)})


def test_files_hold_the_lists_that_python_gives(retriever, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_LISTS_PER_BLOCK", 150)
    wanted = rows_of(retriever, 10)
    assert wanted["rank"].value_counts()[[1, 10]].tolist() == [403, 402]
    assert write_lists(retriever, tmp_path / "lists.parquet", 10) == len(wanted)
    assert pd.read_parquet(tmp_path / "lists.parquet").equals(wanted)
    write_lists(retriever, tmp_path / "lists.jsonl", 10)
    assert (
        pd.DataFrame(read_json_lines(tmp_path / "lists.jsonl")).astype(wanted.dtypes).equals(wanted)
    )


@pytest.mark.parametrize("shards", [3, 7])
def test_shards_add_up_to_the_whole(retriever, tmp_path, shards):
    for shard in range(shards):
        file = tmp_path / f"part-{shard}.parquet"
        write_lists(retriever, file, 1000, shard, shards, where="tags=new")
    assert pd.read_parquet(tmp_path).equals(rows_of(retriever, 1000, where="tags=new"))


def test_rules_pages_fields_and_explanations_reach_every_format(retriever, tmp_path):
    rules = {"max_per": {"tags": 3}, "pin": ["i20"], "offset": 2, "explain": True}
    rules["fields"] = ["tags", "price", "item"]
    users, options = ["u20", "glutton", "nobody"], Options(**rules)
    lists = retriever.recommend(users, 4, **rules)
    wanted = bulk.as_rows(retriever.answerer, "user_id", users, lists, options)
    assert wanted["rank"].to_pylist()[:4] == [3, 4, 5, 6]
    assert wanted.select(rules["fields"]).to_pylist() == [
        row for one in lists for row in one.fields
    ]
    for suffix in "parquet", "jsonl", "csv":
        write_blocks(
            bulk.user_lists(retriever.answerer, users, 4, options), tmp_path / f"lists.{suffix}"
        )
    assert pd.read_parquet(tmp_path / "lists.parquet").equals(wanted.to_pandas())
    for found, row in zip(
        read_json_lines(tmp_path / "lists.jsonl"), wanted.to_pylist(), strict=True
    ):
        assert found == row | {"score": pytest.approx(row["score"])}
    tags = pd.read_csv(tmp_path / "lists.csv", keep_default_na=False)["tags"].tolist()
    assert tags == ["|".join(each) for each in wanted["tags"].to_pylist()]


@pytest.mark.parametrize("question", ["similar", "together"])
def test_lists_for_all_items_are_those_of_each_item(retriever, question):
    items, options = retriever.item_ids, Options(where="price>5")
    lists = [getattr(retriever, question)(item, 5, where="price>5") for item in items]
    found = pa.concat_tables(bulk.item_lists(retriever.answerer, question, items, 5, options))
    assert found.equals(bulk.as_rows(retriever.answerer, "query_item_id", items, lists, options))


def test_a_shard_with_no_users_is_a_file_with_no_rows(retriever, tmp_path):
    assert write_lists(retriever, tmp_path / "none.parquet", 5, shard=0, shards=500) == 0
    assert list(pd.read_parquet(tmp_path / "none.parquet")) == [
        "user_id",
        "item_id",
        "rank",
        "score",
    ]


@given(st.lists(st.text(), min_size=1))
def test_parquet_and_json_lines_carry_any_ids_exactly(tmp_path_factory, ids):
    folder = tmp_path_factory.mktemp("ids")
    for name in ("lists.parquet", "lists.jsonl"):
        write_blocks([one_row_each(ids)], folder / name)
    assert pd.read_parquet(folder / "lists.parquet")["item_id"].tolist() == ids
    assert [row["user_id"] for row in read_json_lines(folder / "lists.jsonl")] == ids


def test_csv_keeps_formulas_as_text_and_numbers_as_they_are(tmp_path):
    formulas = ["=1+1", "@sum", "-x", "+A1", "-1-1", " =1", "\t1", "\r=1", "-1\n=2"]
    harmless = ["-35", "+1.5", "-1e5", "007", "a=b", 'a,"b"', "鞋", "two\nlines"]
    write_blocks([one_row_each(formulas + harmless)], tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    wanted = [f"'{one}" for one in formulas] + harmless
    assert [row["user_id"] for row in rows] == [row["item_id"] for row in rows] == wanted
    assert rows[0]["score"] == "-0.5"


def test_a_failure_leaves_the_earlier_file_as_it_was(retriever, tmp_path):
    (file := tmp_path / "lists.csv").write_text("yesterday")
    with pytest.raises(TowerlineError, match="prize"):
        write_lists(retriever, file, 10, where="prize<3")
    with pytest.raises(TowerlineError, match=r"must end in one of \.parquet"):
        write_lists(retriever, tmp_path / "lists.xlsx", 10)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "yesterday")]


def test_a_frame_holds_the_same_lists(retriever):
    assert retriever.to_frame(k=3, where="tags=new").equals(rows_of(retriever, 3, where="tags=new"))
    frame = retriever.to_frame([7, "nobody"], 2, fields="price")
    assert frame["user_id"].tolist() == ["7", "7", "nobody", "nobody"]
    assert frame["item_id"].tolist()[:2] == retriever.recommend("7", 2).items
    assert list(frame) == list(retriever.to_frame([], fields="price"))
