import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from towerline.config.model import FeatureSettings
from towerline.data.columns import COLUMN_TYPES, typed_table
from towerline.errors import TowerlineError
from towerline.features.encoders import (
    ENCODERS,
    CategoryEncoder,
    NumberEncoder,
    TextEncoder,
    VectorEncoder,
)
from towerline.features.table_encoder import RowEncoder, TableEncoder

SETTINGS = FeatureSettings(min_count=1)


def bags(kind, fitted, asked, settings=SETTINGS):
    encoder = ENCODERS[COLUMN_TYPES[kind]](settings).fit(pd.Series(fitted))
    rows = encoder.transform(pd.Series(asked))
    return [set(encoder.get_feature_names_out()[row.indices]) for row in rows]


def test_a_stored_vocabulary_keeps_its_truth_values_in_the_spelling_of_today():
    encoder = CategoryEncoder(SETTINGS).restore(["True", "x", "FALSE", "false"])
    assert encoder.transform(pd.Series(["true", "false"])).indices.tolist() == [0, 3]


def test_text_is_lower_cased_words_and_han_characters():
    assert bags("text", ["Crème brûlée, 2x!", "红茶"], ["BRÛLÉE 2X tart", "茶", None, ""]) == [
        {"brûlée", "2x"},
        {"茶"},
        set(),
        set(),
    ]


def test_rare_unknown_and_missing_categories_add_nothing():
    found = bags("category", ["a", "a", "b", None], ["a", "b", "c", None], FeatureSettings())
    assert found == [{"a"}, set(), set(), set()]


def test_the_vocabulary_and_the_cell_are_capped():
    settings = FeatureSettings(min_count=1, max_vocabulary=2, max_tokens=3)
    fitted = [["a", "b", "c"], ["a", "b"], []]
    assert bags("categories", fitted, [["c", "a", "x", "b"], None], settings) == [{"a"}, set()]


def test_a_bag_has_unit_length_however_often_a_word_repeats():
    column = pd.Series(["a a a b c d"])
    assert TextEncoder(SETTINGS).fit_transform(column).toarray().tolist() == [[0.5] * 4]


def test_a_number_blends_its_two_quantiles():
    encoder = NumberEncoder(FeatureSettings(quantiles=3)).fit(pd.Series([0.0, 10.0, 100.0]))
    rows = encoder.transform(pd.Series([2.5, 55, 1e12, -1, np.nan, np.inf])).toarray()
    assert rows.tolist() == [[0.75, 0.25, 0], [0, 0.5, 0.5], [0, 0, 1], [1, 0, 0], [0] * 3, [0] * 3]


@given(st.lists(st.floats(width=32), max_size=30))
def test_any_numbers_give_weights_that_sum_to_one_or_to_nothing(values):
    column = pd.Series(values, dtype=float)
    sums = NumberEncoder(SETTINGS).fit_transform(column).toarray().sum(axis=1)
    np.testing.assert_allclose(sums, np.isfinite(column), atol=1e-6)


def test_vectors_are_centred_and_scaled_and_must_keep_their_length():
    encoder = VectorEncoder().fit(pd.Series([[10.0, 1.0], [30.0, 1.0], None]))
    assert encoder.transform(pd.Series([[30.0, 1.0], None])).tolist() == [[1, 0], [0, 0]]
    with pytest.raises(TowerlineError, match="'image' has vectors of 2 numbers, and one of 3"):
        table = TableEncoder({"image": "vector"}).fit(pd.DataFrame({"image": [[10.0, 1.0]]}))
        table.transform(pd.DataFrame({"image": [[1.0, 2.0, 3.0]]}))


CELLS = {
    "category": st.sampled_from(["a", " b", "TRUE", True, 3, 3.0, "3", "unknown"]),
    "categories": st.lists(st.sampled_from(["a", "b", 3, "unknown"]), max_size=3) | st.just("a|b"),
    "text": st.text("ab 茶,É", max_size=8),
    "number": st.floats(-1e20, 1e20) | st.integers(-5, 5),
    "vector": st.lists(st.floats(-9, 9, width=32), min_size=2, max_size=2),
}
COLUMNS = {kind: kind for kind in CELLS}
FITTED = pd.DataFrame(
    {
        "category": ["a", "b", "true", "3"],
        "categories": [["a", "b"], ["3"], [], ["a"]],
        "text": ["a b", "茶", "é ab", None],
        "number": [-2.0, 0.5, 3, np.nan],
        "vector": [[1.0, 2], [0.0, -1], None, [4.0, 4]],
    }
)
# The checks that make up no data. All others feed 2-D arrays, which these encoders do not take.
API_CHECKS = [
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
]


@pytest.mark.parametrize("encoder", [*ENCODERS.values(), TableEncoder])
@pytest.mark.filterwarnings("ignore:Can't test estimator")
def test_scikit_learns_applicable_checks_pass(encoder):
    estimator_checks.check_estimator(encoder())
    for check in API_CHECKS:
        getattr(estimator_checks, check)(encoder.__name__, encoder())


@pytest.mark.parametrize("kind", CELLS)
def test_an_encoder_takes_pandas_arrow_or_a_list_once_it_is_fitted(kind):
    encoder, column = ENCODERS[COLUMN_TYPES[kind]](SETTINGS), FITTED[kind]
    with pytest.raises(NotFittedError):
        encoder.transform(column)
    wanted = encoder.fit_transform(column)
    assert abs(wanted).sum() > 0
    for form in pa.array(column), column.tolist():
        assert (encoder.fit(form).transform(form) != wanted).sum() == 0


@given(st.fixed_dictionaries({}, optional=CELLS))
def test_a_requests_values_are_encoded_as_their_row_of_a_table_is(values):
    table = TableEncoder(COLUMNS, SETTINGS).fit(FITTED)
    wanted = table.transform(typed_table(pd.DataFrame([values]), COLUMNS))
    for name, found in vars(RowEncoder(table).encode(values)).items():
        np.testing.assert_allclose(found, getattr(wanted, name), atol=1e-6, err_msg=name)
