import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from towerline.index import biased
from towerline.index.exact import search_exactly
from towerline.index.grid import Grid
from towerline.index.item_sets import ItemSets

ITEMS = 20_000


def catalogue(rng, spread):
    """Few distinct vectors and biases, so that many scores tie."""
    towers = rng.normal(size=(300, 6))[rng.integers(300, size=ITEMS)]
    towers /= np.linalg.norm(towers, axis=1, keepdims=True)
    grid, bias = Grid.spanning(5, 0), np.round(spread * rng.normal(size=ITEMS)).astype("f")
    items = biased.BiasedItems(grid.items(towers, rng.normal(size=ITEMS)), bias)
    return items, grid.queries(towers[:5], trend=0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    spread=st.sampled_from([0, 0.5, 1, 3]),
    share=st.sampled_from([None, 0.001, 0.1, 0.9]),
    k=st.sampled_from([1, 10, 200, 1000]),
)
def test_lists_are_those_of_a_search_of_all_items(seed, spread, share, k):
    rng = np.random.default_rng(seed)
    items, queries = catalogue(rng, spread)
    allowed = None if share is None else rng.random(ITEMS) < share
    excluded = ItemSets.of_lists(np.argsort(-items.bias)[:50].reshape(5, 10))
    expected = search_exactly(items.vectors, queries, k, excluded, allowed, items.bias)
    assert np.array_equal(items.search(queries, k, excluded, allowed), expected)


def test_items_that_cannot_catch_up_are_not_scored(monkeypatch):
    scored = []

    def counting(vectors, queries, k, excluded, allowed, bias):
        scored.append(ITEMS if allowed is None else allowed.sum())
        return search_exactly(vectors, queries, k, excluded, allowed, bias)

    monkeypatch.setattr(biased, "search_exactly", counting)
    items, queries = catalogue(np.random.default_rng(0), spread=3)
    items.search(queries, 10, ItemSets.empty(5), None)
    assert sum(scored) < ITEMS / 10
