import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.logs import pairs, read_text
from towerline import TowerlineError
from towerline.data.inference import infer_schema
from towerline.data.sources import json_files
from towerline.schema import FileLayout

ROWS = [{"user_id": f"u{n % 3}", "item_id": n, "tags": [{"name": "a"}]} for n in range(6)]
PAIRS = sorted((row["user_id"], str(row["item_id"])) for row in ROWS)
SAVED = {
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "objects on one line": "".join(map(json.dumps, ROWS)),
    "a wrapper": json.dumps({"count": 6, "events": ROWS}),
    "an indented wrapper": json.dumps({"data": ROWS}, indent="\t").replace("\n", "\r\n"),
    "a wrapper in a wrapper": json.dumps({"meta": {"page": 1}, "result": {"hits": ROWS}}),
    "other lists beside it": json.dumps({"data": [{"id": 1}], "errors": [], "log": ROWS}),
    "a wrapper for each page": "\n".join(json.dumps({"rows": ROWS[n : n + 2]}) for n in (0, 2, 4)),
    "an array for each page": f"{json.dumps(ROWS[:3])}\n{json.dumps(ROWS[3:])}",
}


@pytest.mark.parametrize("form", SAVED)
def test_each_form_gives_the_same_rows(form, tmp_path):
    assert pairs(read_text(tmp_path, SAVED[form], "events.json")) == PAIRS


@pytest.mark.parametrize("form", ["indented objects", "a wrapper", "a wrapper for each page"])
def test_init_finds_the_rows_without_a_schema(form, tmp_path):
    (tmp_path / "events.json").write_text(SAVED[form])
    schema = infer_schema(tmp_path / "events.json").schema
    assert (schema.user_id, schema.item_id) == ("user_id", "item_id")


def test_a_lone_row_that_holds_a_list_is_no_wrapper(tmp_path):
    assert pairs(read_text(tmp_path, json.dumps(ROWS[0]), "events.json")) == [("u0", "0")]


def test_of_two_lists_that_fit_the_schema_names_one(tmp_path):
    text = json.dumps({"train": ROWS, "test": ROWS[:1]})
    with pytest.raises(TowerlineError, match=r"\['train', 'test'\].*files\.events\.sheet"):
        read_text(tmp_path, text, "events.json")
    stated = {"events": {"sheet": "train"}}
    assert pairs(read_text(tmp_path, text, "events.json", files=stated)) == PAIRS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAVED["an indented wrapper"][:-30], "the file ends too soon"),
        ('{"user_id": {"0": "u0"}, "item_id": {"0": 1}}', "orient='records'"),
        ('{"columns": ["user_id", "item_id"], "data": [["u0", 1]]}', "orient='records'"),
        (SAVED["a wrapper"] + '\n{"error": "timeout"}', "only some .* under 'events'"),
        ("[[1, 2]]", "expected a JSON object for each row"),
    ],
)
def test_what_has_no_plain_reading_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(TowerlineError, match=cause):
        read_text(tmp_path, text, "events.json")


@given(
    rows=st.lists(st.fixed_dictionaries({"id": st.text(), "note": st.text()}), min_size=1),
    indent=st.sampled_from([None, 0, 2]),
    block=st.integers(1, 200),
    is_wrapped=st.booleans(),
)
def test_no_row_depends_on_where_a_block_ends(tmp_path_factory, rows, indent, block, is_wrapped):
    file = tmp_path_factory.mktemp("json") / "rows.json"
    values = [{"data": rows}] if is_wrapped else rows
    text = "\n".join(json.dumps(value, indent=indent, ensure_ascii=False) for value in values)
    file.write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK", block)
        assert list(json_files.json_records(file, FileLayout(), ["id"], "")) == rows
