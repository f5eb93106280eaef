import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from towerline.config.model import FeatureSettings
from towerline.errors import TowerlineError
from towerline.features.encoders import NumberEncoder, TokenEncoder, VectorEncoder

SETTINGS = FeatureSettings(min_count=1)


def bags(kind, fitted, asked, settings=SETTINGS):
    encoder = TokenEncoder(kind, settings).fit(pd.Series(fitted))
    rows = encoder.transform(pd.Series(asked))
    return [set(encoder.names_[row.indices]) for row in rows]


def test_a_stored_vocabulary_keeps_its_truth_values_in_the_spelling_of_today():
    encoder = TokenEncoder("category", SETTINGS).restore(["True", "x", "FALSE", "false"])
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
    assert TokenEncoder("text", SETTINGS).fit_transform(column).toarray().tolist() == [[0.5] * 4]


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
        encoder.transform(pd.Series([[1.0, 2.0, 3.0]], name="image"))
