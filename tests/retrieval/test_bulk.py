import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from towerline import TowerlineError
from towerline.retrieval import Filter, Recommendations, bulk


def rows_of(retriever, k, **only):
    lists = retriever.recommend(retriever.user_ids, k, **only)
    return bulk.as_rows(retriever.user_ids, lists).to_pandas()


def read_json_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def one_row_each(ids):
    return bulk.as_rows(ids, [Recommendations([one], [-0.5], True) for one in ids])


def test_files_hold_the_lists_that_python_gives(retriever, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_USERS_PER_BLOCK", 150)
    wanted = rows_of(retriever, 10)
    assert wanted["rank"].value_counts()[[1, 10]].tolist() == [403, 402]
    assert bulk.write_lists(retriever, tmp_path / "lists.parquet", 10) == len(wanted)
    assert pd.read_parquet(tmp_path / "lists.parquet").equals(wanted)
    bulk.write_lists(retriever, tmp_path / "lists.jsonl", 10)
    assert (
        pd.DataFrame(read_json_lines(tmp_path / "lists.jsonl")).astype(wanted.dtypes).equals(wanted)
    )


@pytest.mark.parametrize("shards", [3, 7])
def test_shards_add_up_to_the_whole(retriever, tmp_path, shards):
    only = Filter(where="tags=new")
    for shard in range(shards):
        file = tmp_path / f"part-{shard}.parquet"
        bulk.write_lists(retriever, file, 1000, only=only, shard=shard, shards=shards)
    assert pd.read_parquet(tmp_path).equals(rows_of(retriever, 1000, where="tags=new"))


def test_a_shard_with_no_users_is_a_file_with_no_rows(retriever, tmp_path):
    assert bulk.write_lists(retriever, tmp_path / "none.parquet", 5, shard=0, shards=500) == 0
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
        bulk.write_blocks([one_row_each(ids)], folder / name)
    assert pd.read_parquet(folder / "lists.parquet")["item_id"].tolist() == ids
    assert [row["user_id"] for row in read_json_lines(folder / "lists.jsonl")] == ids


def test_csv_keeps_formulas_as_text_and_numbers_as_they_are(tmp_path):
    formulas = ["=1+1", "@sum", "-x", "+A1", "-1-1", " =1", "\t1", "\r=1", "-1\n=2"]
    harmless = ["-35", "+1.5", "-1e5", "007", "a=b", 'a,"b"', "鞋", "two\nlines"]
    bulk.write_blocks([one_row_each(formulas + harmless)], tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    wanted = [f"'{one}" for one in formulas] + harmless
    assert [row["user_id"] for row in rows] == [row["item_id"] for row in rows] == wanted
    assert rows[0]["score"] == "-0.5"


def test_a_failure_leaves_the_earlier_file_as_it_was(retriever, tmp_path):
    (file := tmp_path / "lists.csv").write_text("yesterday")
    with pytest.raises(TowerlineError, match="prize"):
        bulk.write_lists(retriever, file, 10, only=Filter(where="prize<3"))
    with pytest.raises(TowerlineError, match=r"must end in one of \.parquet"):
        bulk.write_lists(retriever, tmp_path / "lists.xlsx", 10)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "yesterday")]
