import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from towerline import ragged
from towerline.features import FeatureRows, Histories
from towerline.ranking import content, counting
from towerline.ranking.item_tables import ItemTable, WeightedEvents, largest_in_rows

SEEDS = st.integers(0, 10**6)


def dense(table, kind=0):
    size = len(table.offsets) - 1
    return sparse.csr_array(
        (table.values[kind], table.items, table.offsets), (size, size)
    ).toarray()


def random_events(rng, rows, items):
    count = rng.integers(20)
    where = np.sort(rng.integers(rows, size=count)), rng.integers(items, size=count)
    events = WeightedEvents(*where, rng.random((2, count), "f"))
    return events, [sparse.coo_array((w, where), (rows, items)).toarray() for w in events.weights]


def features_of(bags):
    tokens = np.array([token for bag in bags for token in bag], np.int32)
    offsets = ragged.offsets_of(list(map(len, bags)))
    return FeatureRows(offsets, tokens, np.ones(len(tokens), "f"), np.zeros((len(bags), 0), "f"))


@given(SEEDS)
def test_sums_are_the_product_of_weights_and_table(seed):
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((9, 9), density=rng.random(), format="csr", rng=rng, dtype="f")
    table = ItemTable(matrix.indptr, matrix.indices, np.stack([matrix.data, matrix.data**2]))
    events, weightings = random_events(rng, 4, 9)
    found = table.sums(events).at((np.arange(4)[:, None] << 32 | np.arange(9)).ravel())
    expected = [(w @ dense(table, kind)).ravel() for w in weightings for kind in (0, 1)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(st.lists(st.lists(st.integers(0, 99), max_size=8), max_size=5), st.integers(1, 9))
def test_each_row_keeps_its_largest_values(lists, k):
    rows = ragged.row_of_each(ragged.offsets_of(list(map(len, lists))))
    values = np.array([value for each in lists for value in each], "f")
    kept = largest_in_rows(rows, values, k)
    for row, each in enumerate(lists):
        assert values[kept[rows[kept] == row]].tolist() == sorted(filter(None, each))[::-1][:k]


def test_covisits_have_a_direction_and_fade_with_distance():
    table = counting.count_covisits(Histories.from_lists([[0, 1, 2], [0, 1], [3, 3]]), 4)
    forward, both = dense(table, 1), dense(table, 0)
    np.testing.assert_allclose(forward[0], [0, 2 / 5, 0.5 / 5, 0])
    assert forward[1, 0] == 0 < both[1, 0] == both[0, 1] == pytest.approx(2 / 5)
    assert not both[3].any()


def test_neighbours_span_whole_histories_and_leave_bots_out():
    histories = [[0, *range(10, 40), 1]] + [[2, 3]] * 200 + [[4, 5] * 500]
    found = dense(counting.count_neighbours(Histories.from_lists(histories), 40))
    assert found[0, 1] > 0 == found[0, 2] == found[4, 5]
    assert not found.diagonal().any()


def test_tables_stay_small_where_everything_goes_with_everything():
    histories = Histories.from_lists(np.random.default_rng(0).integers(500, size=(300, 100)))
    assert len(counting.count_neighbours(histories, 500).items) == 500 * counting.NEIGHBOURS
    assert len(counting.count_covisits(histories, 500).items) == 500 * counting.COVISITS


def test_a_rare_token_makes_items_more_alike_than_a_common_one():
    vectors = content.tfidf(features_of([[0, 1], [1, 2], [0, 2], [0, 2], [0, 2], []]))
    found = dense(counting.count_lookalikes(vectors, np.zeros(6), np.ones(6)))
    assert found[0, 1] > found[0, 2] > found[0, 5] == found[0, 0] == 0


@given(SEEDS)
def test_likeness_is_a_weighted_sum_of_cosines(seed):
    rng = np.random.default_rng(seed)
    vectors = content.tfidf(features_of([rng.permutation(6)[: rng.integers(4)] for _ in range(9)]))
    events, weightings = random_events(rng, 4, 9)
    rows, items = np.sort(rng.integers(4, size=5)), rng.integers(9, size=5)
    expected = [(w @ (vectors @ vectors.T).toarray())[rows, items] for w in weightings]
    found = content.likeness(content.token_table(vectors), events, rows, items)
    np.testing.assert_allclose(found, expected, atol=1e-5)
