import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from towerline.data import ITEM, TIME
from towerline.dates import DAY
from towerline.evaluation.baselines import baseline_lists, count_covisits
from towerline.evaluation.holdout import ROW, Holdout
from towerline.features import Histories


def holdout_of(events, counts, *, users, recent=None, exclude=False, dislikes=()):
    """Events are (user, item, time), and dislikes (user, item)."""
    past = pd.DataFrame(np.reshape(events, (-1, 3)).astype(int), columns=[ROW, ITEM, TIME])
    disliked = pd.DataFrame(np.reshape(dislikes, (-1, 2)).astype(int), columns=[ROW, ITEM])
    ids, listed = (pd.RangeIndex(len(counts)), pd.RangeIndex(users)), np.ones(len(counts), bool)
    recent = None if recent is None else np.array(recent)
    return Holdout(*ids, users, past, past[:0], np.array(counts), recent, exclude, listed, disliked)


def covisits_of(sessions, n_items):
    times = [range(len(session)) for session in sessions]
    return count_covisits(Histories.from_lists(sessions, times), n_items)


def lists_of(holdout, k, sessions=None):
    """With no `sessions` to count co-visits on, that baseline is left out."""
    n_items = len(holdout.counts)
    found = baseline_lists(holdout, np.arange(n_items), k, covisits_of(sessions or [[0]], n_items))
    return {name: lists.tolist() for name, lists in found.items() if sessions or name != "follows"}


def test_covisits_worked_by_hand():
    # Item 0 has two events. Item 1 follows it at once, twice; item 2 once, two events later.
    shares = covisits_of([[0, 1, 2], [0, 1]], 4).toarray()
    np.testing.assert_allclose(shares[0], [0, 2 / 5, 0.5 / 5, 0])
    np.testing.assert_allclose(shares[2], [0.25 / 4, 0.5 / 4, 0, 0])
    holdout = holdout_of([(0, 0, 0)], [2, 2, 1, 9], users=1, exclude=True)
    assert lists_of(holdout, 3, [[0, 1, 2], [0, 1]])["follows"] == [[1, 2, 3]]


def test_no_baseline_lists_a_dislike():
    holdout = holdout_of([(0, 0, 0), (0, 1, 1)], [3, 2, 1], users=2, dislikes=[(0, 1), (1, 0)])
    for lists in lists_of(holdout, 3, [[0, 1]]).values():
        assert lists == [[0, 2, -1], [1, 2, -1]]


def test_each_baseline_on_a_log_worked_by_hand():
    # Twice, 120 days ago, weighs 0.5; once, today, weighs 1. The second user is cold.
    events = [(0, 0, 0), (0, 0, 0), (0, 3, 120 * DAY)]
    holdout = holdout_of(events, [5, 9, 7, 1], users=2, recent=[0, 0, 4, 1])
    assert lists_of(holdout, 3) == {
        "popular": [[1, 2, 0], [1, 2, 0]],
        "recent": [[2, 3, 1], [2, 3, 1]],
        "again": [[3, 0, 2], [2, 3, 1]],
    }


def test_without_timestamps_counts_come_first_and_order_breaks_ties():
    events = [(0, 0, 1), (0, 0, 2), (0, 1, 3), (0, 2, 4)]
    found = lists_of(holdout_of(events, [2, 9, 1, 5], users=1), 5)
    assert found == {"popular": [[1, 3, 0, 2, -1]], "again": [[0, 2, 1, 3, -1]]}


def test_a_user_who_had_95_of_100_items_gets_the_other_five():
    holdout = holdout_of([(0, item, 0) for item in range(95)], range(100), users=1, exclude=True)
    assert lists_of(holdout, 10) == {"popular": [[99, 98, 97, 96, 95, *[-1] * 5]]}


def test_items_outside_the_catalogue_are_never_listed():
    holdout = holdout_of([(0, 1, 0)], [1, 0, 2], users=1)
    found = baseline_lists(holdout, np.array([0, 2]), 3, covisits_of([[1, 1]], 3))
    assert [lists.tolist() for lists in found.values()] == [[[2, 0, -1]]] * 3


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 11), st.just(0)), max_size=40),
    st.permutations(range(12)),
    st.integers(1, 14),
    st.booleans(),
)
def test_lists_equal_those_of_sorting_the_catalogue_for_each_user(events, counts, k, exclude):
    found = lists_of(holdout_of(events, counts, users=4, recent=counts, exclude=exclude), k)
    for user in range(4):
        own = Counter(item for who, item, _ in events if who == user)
        items = [item for item in range(12) if not (exclude and own[item])]
        popular = sorted(items, key=lambda item: -counts[item])
        assert found["popular"][user] == (popular + [-1] * k)[:k]
        if not exclude:
            assert found["again"][user] == (sorted(popular, key=lambda i: -own[i]) + [-1] * k)[:k]


def test_memory_does_not_grow_with_users_times_items():
    random = np.random.default_rng(0)
    events = random.integers(0, [5_000, 1_000_000, 100], (100_000, 3))
    counts = random.integers(1, 100, 1_000_000)
    holdout = holdout_of(events, counts, users=5_000, recent=counts)
    covisits = covisits_of(events[:, 1].reshape(5_000, -1), 1_000_000)
    tracemalloc.start()
    baseline_lists(holdout, np.arange(1_000_000), 100, covisits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
