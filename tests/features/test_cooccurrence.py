import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from towerline.features import Histories
from towerline.features.cooccurrence import spectral_vectors


def test_items_that_share_users_start_close_together():
    rng = np.random.default_rng(0)
    lists = [user % 10 * 20 + rng.choice(20, 8, replace=False) for user in range(400)]
    vectors = spectral_vectors(Histories.from_lists(lists), 200, 8, seed=0)
    similarity = vectors @ vectors.T / 8
    together = np.equal.outer(np.arange(200) // 20, np.arange(200) // 20)
    assert similarity[together].mean() > 0.9
    assert abs(similarity[~together].mean()) < 0.2


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 5), max_size=6), min_size=1, max_size=5).filter(any))
def test_any_log_gives_finite_vectors_of_a_bounded_size(lists):
    vectors = spectral_vectors(Histories.from_lists(lists), 6, 16, seed=0)
    assert (np.mean(vectors**2, axis=1) <= 1.001).all()
