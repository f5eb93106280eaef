"""The list of forgotten users, and erasure from files of lists, messages and the log."""

import io
import json
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.erasure.traces import traces
from tests.registry.publishing import publish
from tests.steps.running import SCHEMA, shop_events
from towerline import Schema, TowerlineError, ingest
from towerline.cli import app
from towerline.erasure.forgotten import ForgottenUsers, add_users, mark_erased
from towerline.erasure.list_files import SUFFIXES, erase_from_lists
from towerline.erasure.messages import REDACTED
from towerline.erasure.records import erased_record
from towerline.registry import Registry
from towerline.retrieval.list_files import write_blocks
from towerline.storage import open_storage

COLUMNS = pa.schema({"user_id": "string", "item_id": "string", "rank": "int32", "score": "float32"})


def forgetting(*users):
    with tempfile.TemporaryDirectory() as folder:
        add_users(storage := open_storage(folder), users)
        return ForgottenUsers.load(storage)


def test_the_list_holds_salted_hashes_and_reads_ids_as_files_do(root, tmp_path):
    storage, other = open_storage(root), open_storage(tmp_path / "other")
    for each in (storage, other):
        add_users(each, ["1785000.0"])
    first = ForgottenUsers.load(storage)
    add_users(storage, ["ann@shop"])
    mark_erased(storage, first.edition)

    forgotten = ForgottenUsers.load(storage)
    ids = pa.array(["1785000", "1785000.0", " ann@shop", "01785000", "Ann@shop", None])
    assert forgotten.among(ids).tolist() == [True, True, True, False, False, False]
    assert forgotten.among(ids[::-1]).tolist() == [False, False, False, True, True, True]
    assert not forgotten.erased
    assert traces(root, "1785000", "ann@") == set()
    (salted_otherwise,) = json.loads(other.read("forgotten.json").content)["hashes"]
    assert traces(root, salted_otherwise) == set()


IDS = st.lists(st.text('ab=-,"\n\\é', min_size=1, max_size=4), min_size=1, max_size=6, unique=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(ids=IDS, data=st.data())
def test_a_file_of_lists_becomes_the_one_written_without_them(suffix, ids, data):
    gone = data.draw(st.sets(st.sampled_from(ids)))

    def written(folder, users):
        rows = [
            {"user_id": user, "item_id": item, "rank": rank, "score": 0.5}
            for user in users
            for rank, item in enumerate(ids)
        ]
        write_blocks([pa.Table.from_pylist(rows, COLUMNS)], file := Path(folder, f"a{suffix}"))
        return file

    def read(file):
        return pq.read_table(file) if suffix == ".parquet" else file.read_bytes()

    with tempfile.TemporaryDirectory() as folder:
        expected = read(written(folder, [user for user in ids if user not in gone]))
        file = written(folder, ids)
        assert erase_from_lists(file, forgetting(*gone)) == bool(gone)
        assert read(file) == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("first", ["user_id", "query_item_id"])
def test_further_columns_are_kept_and_lists_for_items_are_left_alone(suffix, first, tmp_path):
    frame = pd.DataFrame({first: ["7", "8"], "item_id": ["7", "7"], "title": ['a,\n"b"', "c"]})

    def encoded(rows):
        if suffix == ".parquet":
            return rows.to_parquet(index=False)
        as_json = rows.to_json(orient="records", lines=True)
        return (rows.to_csv(index=False) if suffix == ".csv" else as_json).encode()

    def decoded(content):
        return pq.read_table(io.BytesIO(content)) if suffix == ".parquet" else content

    (file := tmp_path / f"lists{suffix}").write_bytes(encoded(frame))
    erase_from_lists(file, forgetting("7"))
    assert decoded(file.read_bytes()) == decoded(
        encoded(frame[1:] if first == "user_id" else frame)
    )


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("A row with no item: (user='7', at='May 3').", "A row with no item: X."),
        ("such as (u='8', i='') and (u=\"o'neil\", i='').", "such as (u='8', i='') and X."),
        (f"(user='{'long' * 15}', item='')", "X"),
        ("the user's column has ['7.0', '17'] in it", "the user's column has [X, '17'] in it"),
        ("more cells than the header: i1;7;a;b.", "more cells than the header: X"),
        (r"than the header, such as '7\ti1\tb'", "than the header, such as X"),
        ("more cells than the header: i1,77,a.", "more cells than the header: i1,77,a."),
        ("7 rows (7 of them) took 7.0 s", "7 rows (7 of them) took 7.0 s"),
    ],
)
def test_messages_lose_only_what_they_quote_of_a_forgotten_user(message, expected):
    forgotten = forgetting("7", "o'neil", "long" * 20)
    assert forgotten.redact(message) == expected.replace("X", REDACTED)


def test_examples_go_from_any_place_in_a_record():
    examples = [{"user": "7"}, {"user_id": "8", "history": []}, {"history": [{"id": "7"}]}]
    examples.append([{"id": "7", "hit": True}])
    record = {"lists": {"home": {"examples": examples}}, "schema": {"user": {"7": "id"}}}
    erased = erased_record(json.dumps(record).encode(), forgetting("7"), lambda example: True)
    assert json.loads(erased) == record | {"lists": {"home": {"examples": [examples[1]]}}}


def test_a_log_equals_that_of_an_export_without_them():
    schema = Schema(**SCHEMA | {"user": {"user_id": "id", "age": "number"}, "dislike": ["stars<2"]})
    events = shop_events(10).assign(stars=lambda rows: rows.index % 9)
    events["user_id"] = events.user_id.str[1:].astype(float)
    users = pd.DataFrame({"user_id": range(170), "age": 30})
    gone = [3, 165]

    log = ingest(schema, events, users, forgotten=forgetting("3", "165.0"))

    without = ingest(schema, *(rows[~rows.user_id.isin(gone)] for rows in (events, users)))
    assert log.profile.fingerprint == without.profile.fingerprint
    assert log.profile.users == 168
    assert log.profile.rows == log.profile.events + sum(log.profile.dropped.values())
    with pytest.raises(TowerlineError, match="every event is of a user who was forgotten"):
        ingest(schema, events, users, forgotten=forgetting(*map(str, range(170))))


def test_an_error_of_a_later_run_does_not_quote_them():
    events = shop_events(1).assign(user_id="ann", item_id=None)
    with pytest.raises(TowerlineError, match=r"no item, such as \(a forgotten user\) and \(a f"):
        ingest(Schema(**SCHEMA), events, forgotten=forgetting("ann"))


@pytest.mark.parametrize(
    ("name", "content", "outcome"),
    [
        ("ids.txt", b"\xef\xbb\xbf17850.0\r\n\r\n a,b \r\n", ["17850", "a,b"]),
        ("ids.txt", b'"17850"\n', ["17850"]),
        ("ids.csv", b'user_id\n"a,b"\n', ["a,b"]),
        ("ids.csv", b"asked,user_id\nMay,17850\n", ["17850"]),
        ("ids.csv", b"customer,asked\n17850,May\n", "one id a line"),
        ("ids.csv", b"1.78501E+18\n", "was rounded"),
        ("ids.txt", b"\n", "holds no id"),
        ("ids.parquet", b"PAR1\xff", "expected UTF-8"),
    ],
)
def test_a_file_of_users_is_read_or_refused_whole(tmp_path, name, content, outcome):
    publish(registry := Registry(tmp_path / "root"), "a")
    (tmp_path / name).write_bytes(content)
    flags = ["--root", registry.storage.uri(), "--users", str(tmp_path / name)]
    error = CliRunner().invoke(app, ["forget", *flags]).exception

    forgotten = ForgottenUsers.load(registry.storage)
    if isinstance(outcome, str):
        assert outcome in str(error)
        assert not forgotten
    else:
        assert forgotten.edition.endswith(f"-{len(outcome)}")
        assert all(user in forgotten for user in outcome)


@pytest.mark.parametrize("command", ["forget --user 7", "models prune --keep 1"])
def test_a_mistyped_root_is_refused(tmp_path, command):
    result = CliRunner().invoke(app, [*command.split(), "--root", str(tmp_path / "typo")])
    assert "holds no run or version" in str(result.exception)
    assert not (tmp_path / "typo").exists()
