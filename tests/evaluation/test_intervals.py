import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from towerline.evaluation.intervals import difference, estimate


def test_hits_and_misses_get_the_wilson_interval():
    expected = stats.binomtest(50, 5000).proportion_ci(method="wilson")
    found = estimate(np.arange(5000) < 50)
    assert (found.low, found.value, found.high) == pytest.approx(
        (expected.low, 0.01, expected.high), rel=1e-3
    )


def test_a_small_slice_without_a_hit_is_not_called_certain():
    assert estimate(np.zeros(20)).high > 0.15


@pytest.mark.parametrize("users", [50, 1000])
def test_nineteen_intervals_in_twenty_hold_the_true_mean(users):
    random = np.random.default_rng(0)
    draws = (random.random((1000, users)) < 0.2) * random.uniform(0.3, 0.7, (1000, users))
    assert 930 <= sum(one.low <= 0.1 <= one.high for one in map(estimate, draws)) <= 975


def test_a_difference_is_the_paired_t_interval():
    ours, theirs = np.random.default_rng(0).random((2, 12))
    found = difference(ours, theirs)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(ours, theirs).confidence_interval()
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_any_scores_give_an_ordered_interval_within_range(scores):
    values = np.array(scores)
    found, gap = estimate(values), difference(values, 1 - values)
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert -1 <= gap.low <= gap.value <= gap.high <= 1
