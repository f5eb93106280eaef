import pandas as pd
import pytest

from tests.data.logs import assert_same, frame, pairs, read_text, schema
from towerline.data import ingest
from towerline.errors import TowerlineError


def test_ignored_rows_are_counted_and_are_held_against_no_tolerance():
    rows = [("u", "a", 1, "paid"), ("u", "b", 1, "VOIDED"), *[(None, None, 0, None)] * 5]
    columns = schema(ignore=["click=0", "financial_status=voided", "click>7"])
    log = ingest(columns, frame([*rows, *[("v", None, 0, None)] * 5], "Click", "Financial Status"))
    assert pairs(log) == [("u", "a")]
    assert log.profile.dropped == {
        "ignored by click=0": 5,
        "ignored by financial_status=voided": 1,
    }
    assert "No row meets 'click>7'" in log.profile.notes[0]


def test_files_of_any_type_give_one_log(tmp_path):
    columns = schema(ignore="clicked=0", dislike="rating<2.5")
    rows = [
        ("u", "a", True, 4.5),
        ("u", "b", False, 5),
        ("u", "c", True, 1.5),
        ("v", "a", True, None),
    ]
    events = frame(rows, "clicked", "rating")
    events.to_parquet(tmp_path / "typed.parquet")
    events.to_csv(tmp_path / "german.csv", sep=";", decimal=",")
    events.to_json(tmp_path / "lines.jsonl", orient="records", lines=True)
    for file in tmp_path.iterdir():
        log = ingest(columns, file)
        assert (pairs(log), log.profile.dislikes) == ([("u", "a"), ("v", "a")], 1)
        assert_same(log, ingest(columns, events))


def test_conditions_may_test_ids_lists_and_empty_cells(tmp_path):
    text = "user_id,item_id,tags,gone\n1.0,a,x,\n2.0,b,x|test,NULL\n2.0,c,x,2024\n2.0,d,y,NULL\n"
    ignore = ["User ID=1", "tags=test", 'gone!=""']
    log = read_text(tmp_path, text, context={"tags": "categories"}, ignore=ignore)
    assert pairs(log) == [("2", "d")]


def test_rows_that_differ_only_in_a_tested_column_are_no_duplicates():
    events = frame([("u", "a", 1, 4), ("u", "a", 1, 5)], "n", "rating")
    assert ingest(schema(order="n", ignore="rating=1"), events).count() == 2


def orders(first_line_status):
    rows = [
        (f"u{n}", item, f"2024-03-0{n + 1}", status if item == "a" else None)
        for n, status in enumerate(first_line_status)
        for item in "ab"
    ]
    return frame(rows, "at", "status")


@pytest.mark.parametrize("condition", ["status=voided", "status!=paid"])
def test_a_status_on_the_first_line_of_an_order_holds_for_all_its_lines(condition):
    events = orders(["paid", "voided", "paid"])
    for given in (events, pd.concat([events, events])):
        log = ingest(schema(timestamp="at", ignore=condition), given)
        assert pairs(log) == [("u0", "a"), ("u0", "b"), ("u2", "a"), ("u2", "b")]


def test_a_flag_on_any_line_of_a_list_is_that_line_s_own():
    events = orders([None] * 4).assign(clicked=[1, None, None, 1] * 2)
    assert ingest(schema(timestamp="at", ignore="clicked!=1"), events).count() == 4


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"ignore": "clik=0"}, r"no column 'clik' \(ignore tests 'clik=0'\).*nearest is 'click'"),
        ({"dislike": "stars<2"}, r"no column 'stars' \(dislike tests 'stars<2'\)"),
        ({"ignore": ["click=0", "click=1"]}, "ignore leaves no rows: 'click=1'"),
        ({"dislike": "click<2"}, "dislike leaves no rows.*'click<2'"),
        ({"ignore": "status<2"}, "'status<2' needs numbers.*'paid'"),
        ({"ignore": "total<2"}, r"'1,234'.*files\.events\.decimal"),
    ],
)
def test_a_condition_that_cannot_work_stops_the_run(conditions, cause):
    events = frame([("u", "a", 0), ("u", "b", 1)], "click").assign(status="paid", total="1,234")
    with pytest.raises(TowerlineError, match=cause):
        ingest(schema(**conditions), events)


def test_only_a_condition_that_meets_no_row_of_the_input_is_noted():
    events = frame([("u", "a", "void", 1), ("u", "b", "paid", 0)], "status", "cancelled")
    log = ingest(schema(ignore=["status=void", "cancelled=1", "status=test"]), events)
    assert [note.split(";")[0] for note in log.profile.notes] == ["No row meets 'status=test'"]
