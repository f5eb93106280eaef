from decimal import Decimal

import pyarrow as pa
import pytest

from towerline.conditions import Condition, meets_any
from towerline.errors import TowerlineError

# Each column holds a cell that meets the condition, then one that does not.
CASES = [
    ("rating<=2", ["2", "10"]),
    ("rating<=2", ["1,5", "2,5"]),
    ("rating<=2", [" 2.0 ", "n/a"]),
    ("rating<=2", [2.0, float("nan")]),
    ("rating<=2", [Decimal("1.5"), None]),
    ("quantity<0", ["-1.200,50", "3"]),
    ("quantity<0", [-1, 0]),
    ("click=0", ["FALSE", "True"]),
    ("click=0", [False, True]),
    ("click=0", ["0.0", ""]),
    ("click=0", ["-0,00 €", "0,5"]),
    ("click==False", [0, 1]),
    ("click=true", ["t", "f"]),
    ("click=true", [1.0, 2.0]),
    ("rating=0.5|1", ["0,5", "1,5"]),
    ("status = Voided | refunded", [" VOIDED", "paid"]),
    ("status='voided'", ["voided", None]),
    ("status=annulé", ["ANNULE\u0301", "annule"]),
    ("status!=paid", [None, "Paid"]),
    ('cancelled!=""', ["2024-01-01", " "]),
    ('cancelled=""', [None, "2024-01-01"]),
    ("sku=85123", ["85123", "85123A"]),
    ("sku=7", ["7", "007"]),
    ("sku=007", ["007", "7"]),
    ("sku=9007199254740993", [9007199254740993, 9007199254740992]),
    ("price=20000000000", [2e10, 2.0]),
    ("age=<18", ["<18", "17"]),
    ("tags=test", [["new", "Test"], []]),
]


@pytest.mark.parametrize(("text", "cells"), CASES)
def test_a_condition_reads_cells_as_people_save_them(text, cells):
    condition = Condition.parse(text)
    assert condition.matches(pa.array(cells)).tolist() == [True, False]
    assert [meets_any([text], {condition.column.upper(): cell}) for cell in cells] == [True, False]


def test_typed_columns_match_as_their_text_does():
    half = Condition.parse("share=0.1")
    assert half.matches(pa.array([0.1, 0.2], pa.float32())).tolist() == [True, False]
    coded = pa.chunked_array([pa.array(["0.1", "1"]).dictionary_encode()])
    assert half.matches(coded).tolist() == [True, False]
    assert half.matches(pa.nulls(1)).tolist() == [False]


def test_ids_are_matched_as_written():
    ids = pa.array(["a", "A", "1", "1.0"])
    assert Condition.parse("id=a|1").matches(ids, exact=True).tolist() == [True, False, True, False]


def test_a_row_that_lacks_the_column_meets_no_condition_on_it():
    assert not meets_any(["status!=paid", "rating<3"], {"device": "phone"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rating", "a column, one of"),
        ("rating<", "a column, one of"),
        (" =1", "a column, one of"),
        ("rating<low", "rating: needs a number, not 'low'"),
        ("rating<2 and click=0", "needs a number"),
    ],
)
def test_a_mistaken_condition_is_refused(text, cause):
    with pytest.raises(TowerlineError, match=cause):
        Condition.parse(text)
