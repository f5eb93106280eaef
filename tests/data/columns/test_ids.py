import pandas as pd
import pytest

from tests.data.logs import frame, pairs, read_text, schema, settings
from towerline.data import ingest
from towerline.errors import TowerlineError

COUNTRY = {"user_id": "id", "country": "category"}


def users_of(folder, *ids):
    return read_text(folder, "user_id,item_id\n" + "".join(f"{id},a\n" for id in ids))


def test_ids_come_back_as_written_and_the_blank_is_counted(tmp_path):
    ids = ["007", "7", "7.0", "9007199254740992", "9007199254740993"]
    log = users_of(tmp_path, *ids, "")
    assert log.user_ids.tolist() == ids
    assert log.profile.dropped == {"no user": 1}


def test_ids_that_pandas_wrote_as_floats_join_their_table(tmp_path):
    users = pd.DataFrame({"user_id": [17850, 3], "country": ["UK", "FR"]})
    events = frame([(17850.0, "a"), (3.0, "a"), (None, "b")])
    events.to_csv(tmp_path / "events.csv", index=False)
    for source in (events, tmp_path / "events.csv"):
        log = ingest(schema(user=COUNTRY), source, users)
        assert log.users().to_numpy().tolist() == [["17850", "UK"], ["3", "FR"]]
    assert "suffix .0 was dropped" in log.profile.notes[0]


def test_a_day_without_gaps_has_no_suffix_and_still_the_same_user(tmp_path):
    frame([(5, "a")]).to_csv(tmp_path / "1.csv", index=False)
    frame([(5, "b"), (None, "c")]).to_csv(tmp_path / "2.csv", index=False)
    assert pairs(ingest(schema(), tmp_path)) == [("5", "a"), ("5", "b")]


def test_marks_for_empty_cells_are_no_users_but_names_are(tmp_path):
    assert users_of(tmp_path, 1, 2, "NA").user_ids.tolist() == ["1", "2"]
    assert users_of(tmp_path, *"abcde", *["NULL"] * 4).user_ids.tolist() == list("abcde")
    assert users_of(tmp_path, "bob", "nan").user_ids.tolist() == ["bob", "nan"]


def test_many_rounded_ids_are_refused(tmp_path):
    with pytest.raises(TowerlineError, match=r"rounded.*user_id='9\.0072E\+15'.*as text"):
        users_of(tmp_path, 12, "9.0072E+15")
    for ids in ([2.0**53], [1.5], pd.array([2.0**24], "float32")):
        with pytest.raises(TowerlineError, match=r"rounded.*user_id|user_id.*rounded"):
            ingest(schema(), pd.DataFrame({"user_id": ids, "item_id": "a"}))
        with pytest.raises(TowerlineError, match=r"rounded.*as text"):
            ingest(schema(), frame([("1", "a")]), pd.DataFrame({"user_id": ids}))


@pytest.mark.parametrize("rounded", ["9.71234E+12", "9,7E+12", "1E+15", 2.0**53])
def test_a_few_rounded_ids_are_dropped_and_counted(rounded):
    ids = [type(rounded)(float(n)) for n in range(20)]
    events = frame([*zip(ids, ids, strict=True), (rounded, ids[0]), (ids[0], rounded)])
    log = ingest(schema(), events, items=events[["item_id"]])
    assert log.profile.dropped == {"an id that was rounded": 2}
    assert pairs(log) == sorted((str(n), str(n)) for n in range(20))
    assert len(log.item_ids) == 20
    assert any("1 of 22 rows have an id that was rounded" in note for note in log.profile.notes)


def test_an_overlong_id_is_refused(tmp_path):
    with pytest.raises(TowerlineError, match=r"'user_id'.*limit of 1,000"):
        users_of(tmp_path, "x" * 1001)


def test_a_table_that_hardly_joins_stops_the_run_with_examples():
    events = frame([("U-1", "a"), ("U-2", "a"), ("3", "a")])
    users = pd.DataFrame({"user_id": ["1", "2", "3"], "country": "UK"})
    with pytest.raises(TowerlineError, match=r"66.7% .*\['U-1', 'U-2'\] .*\['1', '2', '3'\]"):
        ingest(schema(user=COUNTRY), events, users)
    log = ingest(
        schema(user=COUNTRY), events, users, settings=settings("data.max_unmatched_share=1")
    )
    assert log.users().country.notna().tolist() == [True, True, True, False, False]


def test_a_table_has_one_row_per_id_whatever_its_order():
    rows = [("1", None), ("1", "UK"), ("1", "UK"), ("1", "FR"), ("Total", "4"), (None, "DE")]
    users = pd.DataFrame(rows, columns=["id", "country"])
    columns = schema(user=COUNTRY, files={"users": {"id_column": "id"}})
    for table in (users, users[::-1]):
        assert ingest(columns, frame([("1", "a")]), table).users().to_numpy().tolist() == [
            ["1", "FR"]
        ]
