import csv
import tempfile
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.logs import frame, schema
from towerline.data import ingest
from towerline.data.columns import CATEGORY
from towerline.data.columns.scalars import read_category, read_id
from towerline.errors import TowerlineError

WHOLE = st.integers(-(2**53) + 1, 2**53 - 1)
NUMERALS = st.from_regex(r"[ \t]?-?[0-9]{1,4}(\.[05]0?)?[ \xa0]?", fullmatch=True)
TRUTHS = st.from_regex(r"(?ai) ?(true|false)s?\n?", fullmatch=True)


@pytest.mark.parametrize("value", [14911, 14911.0, "14911.0", " 14911 ", np.int32(14911), b"14911"])
def test_an_id_may_be_spelled_as_any_export_has_it(value):
    assert read_id(value) == "14911"


def test_a_spelling_that_the_log_kept_is_its_own_id():
    assert [read_id(id, {"7", "7.0", " 8"}) for id in ("7.0 ", " 8", "007")] == ["7.0", " 8", "007"]


@pytest.mark.parametrize("value", [1.5, 2.0**53, np.float32(2**24), np.nan, True, None, [1]])
def test_what_is_no_id_is_refused(value):
    with pytest.raises(TowerlineError, match="id"):
        read_id(value)


@given(st.one_of(WHOLE, WHOLE.map(float), NUMERALS, st.uuids()))
def test_an_id_is_read_as_in_a_file(value):
    with tempfile.TemporaryDirectory() as folder:
        rows = frame([(value, "a")])
        rows.to_csv(Path(folder, "events.csv"), index=False, quoting=csv.QUOTE_ALL)
        assert ingest(schema(), folder).user_ids.tolist() == [read_id(value)]


@settings(max_examples=500)
@given(
    st.one_of(
        st.text(),
        st.binary(),
        st.booleans(),
        st.integers(-(2**63), 2**63 - 1),
        st.integers(-(10**6), 10**6).map(lambda n: n / 4),
        st.sampled_from([None, np.nan, "e\u0301" * 3000]),
        NUMERALS,
        TRUTHS,
    )
)
def test_a_category_is_read_as_in_a_column(value):
    assert CATEGORY.stage(pa.array([value]), "c").to_pylist() == [read_category(value)]


def test_truth_values_have_one_spelling():
    assert {read_category(value) for value in (True, np.True_, "True", "TRUE ")} == {"true"}


def test_a_binary_id_is_the_same_whatever_stands_beside_it(tmp_path):
    uuid = UUID(int=2**127 + 1).bytes
    for name, users in {"1": [b"ann", bytes(2)], "2": [b"ann", bytes(2), uuid]}.items():
        rows = pd.DataFrame({"user_id": users, "item_id": "a", name: 0})
        rows.to_parquet(tmp_path / f"{name}.parquet")
    assert ingest(schema(), tmp_path).user_ids.tolist() == ["0000", uuid.hex(), "ann"]
    assert read_id(uuid) == uuid.hex()
