import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from towerline.index.item_sets import ItemSets

ROWS = st.lists(st.sets(st.integers(0, 9)), min_size=3, max_size=3)


def of(rows):
    pairs = sorted(row << 32 | item for row, items in enumerate(rows) for item in items)
    return ItemSets.of_pairs(np.array(pairs, np.int64), len(rows))


def as_sets(sets):
    return [set(sets.items[sets.rows == row].tolist()) for row in range(len(sets))]


@given(ROWS, ROWS)
def test_it_behaves_as_a_list_of_sets(first, second):
    assert as_sets(of(first).union(of(second))) == [
        a | b for a, b in zip(first, second, strict=True)
    ]
    assert as_sets(ItemSets.concat([of(first), of(second)])) == first + second
    assert as_sets(of(first).take(np.array([2, -1, 2]))) == [first[2], set(), first[2]]
    asked = np.tile(np.arange(-1, 11), (3, 1))
    assert of(first).contains(asked).tolist() == [
        [i in row for i in range(-1, 11)] for row in first
    ]
