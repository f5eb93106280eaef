from math import log2

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, csr_matrix
from sklearn.metrics import ndcg_score

from towerline.metrics import coverage, ranking_metrics


def wants(*rows, n_items=10):
    dense = np.zeros((len(rows), n_items))
    for row, items in enumerate(rows):
        dense[row, list(items)] = 1
    return csr_array(dense)


def test_each_metric_matches_values_worked_by_hand():
    lists = np.array([[4, 1, 7], [0, 2, 3], [5, 6, 8]])
    found = ranking_metrics(lists, wants({1, 7, 9}, {0}, {2}), ks=(1, 3))

    assert found["recall@3"] == pytest.approx([2 / 3, 1, 0])
    # (0.6309 + 0.5) / (1 + 0.6309 + 0.5)
    assert found["ndcg@3"] == pytest.approx([0.5307, 1, 0], abs=1e-4)
    assert found["mrr@3"] == pytest.approx([1 / 2, 1, 0])
    assert found["hit_rate@3"] == pytest.approx([1, 1, 0])
    for measure in ("recall", "ndcg", "mrr", "hit_rate"):
        assert found[f"{measure}@1"] == pytest.approx([0, 1, 0])


def test_a_perfect_list_shorter_than_the_wants_has_full_ndcg_but_partial_recall():
    found = ranking_metrics(np.array([[0, 1]]), wants({0, 1, 2, 3}), ks=(2,))
    assert (found["ndcg@2"], found["recall@2"]) == ([1], [0.5])


def test_a_list_shorter_than_k_is_held_to_the_ideal_of_k():
    found = ranking_metrics(np.array([[0]]), wants({0, 1}))
    assert found["ndcg@10"] == pytest.approx([1 / (1 + 1 / log2(3))])


def test_padding_is_not_the_last_item():
    assert ranking_metrics(np.full((1, 3), -1), wants({9}))["hit_rate@10"] == [0]


def test_an_item_listed_or_wanted_twice_counts_once():
    wanted = csr_matrix(([5, 1, 1, 0], [3, 4, 4, 6], [0, 4]), shape=(1, 10))
    assert ranking_metrics(np.array([[3, 3, 6]]), wanted)["recall@10"] == [0.5]


def test_no_wants_and_no_queries():
    assert not any(ranking_metrics(np.array([[1, 2]]), wants(set())).values())
    assert ranking_metrics(np.empty((0, 5), int), wants())["ndcg@10"].shape == (0,)


def test_coverage_counts_distinct_listed_items():
    assert coverage(np.array([[0, 1, -1], [1, 4, -1]]), 10) == 0.3


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.permutations(range(10)), st.sets(st.integers(0, 9), min_size=1), st.integers(1, 10))
def test_ndcg_agrees_with_scikit_learn(order, items, k):
    wanted = wants(items)
    expected = ndcg_score(wanted.toarray(), [-np.argsort(order)], k=k)
    found = ranking_metrics(np.array([order]), wanted, ks=(k,))
    assert found[f"ndcg@{k}"] == pytest.approx([expected])
