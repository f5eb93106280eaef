import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from towerline.config.retrieval import IndexSettings
from towerline.index import exact
from towerline.index.grid import Grid
from towerline.index.index import Index
from towerline.index.item_sets import ItemSets
from towerline.index.keys import items_of, keys_of, scores_of
from towerline.index.tuning import tuned_index

GRID = Grid.spanning(weight=14, largest_trend=3)


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def clustered(items, queries, width=24, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((60, width))

    def near(count):
        return unit(
            centres[rng.integers(60, size=count)] + 0.5 * rng.standard_normal((count, width))
        )

    return GRID.items(near(items), rng.uniform(-1, 1, items)), GRID.queries(near(queries))


def some_excluded(queries, items, density, seed=0):
    matrix = sparse.random(queries, items, density, format="csr", rng=seed, dtype=np.float32)
    matrix.sort_indices()
    return ItemSets(matrix.indptr.astype(np.int64), matrix.indices)


def by_sorting(vectors, queries, k, excluded=None, allowed=None):
    scores = (queries.astype(np.float64) @ vectors.T.astype(np.float64)).astype(np.float32)
    if excluded is not None:
        scores[excluded.rows, excluded.items] = -np.inf
    if allowed is not None:
        scores[:, ~allowed] = -np.inf
    scores = np.pad(scores, ((0, 0), (0, k)), constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, axis=1)
    return np.where(best > -np.inf, order, -1), best


def recall(found, wanted):
    return np.mean([np.isin(b[b >= 0], a).mean() for a, b in zip(found, wanted, strict=True)])


@pytest.fixture(scope="module")
def large():
    vectors, queries = clustered(50_000, 600)
    index, report = tuned_index(vectors, queries, ItemSets.empty(600), IndexSettings(), seed=0)
    return index, report, clustered(50_000, 200)[1]


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_keys_sort_by_falling_score_then_by_item(values):
    scores = np.array(values * 2, np.float32)
    keys = np.sort(keys_of(np.arange(len(scores)), scores))
    assert items_of(keys).tolist() == np.argsort(-scores, kind="stable").tolist()
    assert scores_of(keys).tolist() == sorted(scores.tolist(), reverse=True)


@pytest.mark.parametrize("width", [2, 64, 256])
@pytest.mark.parametrize(("weight", "trend"), [(1, 0), (15.2, 0), (14, 40), (0, 9), (100, 0.01)])
def test_scores_are_exact_in_float32_and_near_the_true_ones(width, weight, trend):
    rng = np.random.default_rng(0)
    towers, trends = unit(rng.standard_normal((200, width))), rng.uniform(-trend, trend, 200)
    grid = Grid.spanning(weight, trend)
    items, queries = grid.items(towers, trends), grid.queries(towers)
    scores = queries @ items.T
    assert (scores == queries.astype(np.float64) @ items.T.astype(np.float64)).all()
    assert np.abs(scores - (weight * towers @ towers.T + trends)).max() < 1e-3 * (weight + trend)


@given(
    items=st.integers(1, 3000),
    k=st.sampled_from([1, 3, 10, 100]),
    distinct=st.sampled_from([1, 7, 3000]),
    share=st.sampled_from([None, 0, 0.01, 0.7]),
    tile=st.sampled_from([500, 1 << 21]),
)
def test_exact_search_equals_a_full_stable_sort(items, k, distinct, share, tile):
    vectors, queries = clustered(items, 9, seed=items)
    vectors = vectors[np.arange(items) % distinct]
    excluded = some_excluded(9, items, 0.2)
    allowed = None if share is None else np.random.default_rng(0).random(items) < share
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "_SCORES_PER_TILE", tile)
        keys = Index(vectors).search(queries, k, excluded, allowed)
    wanted, scores = by_sorting(vectors, queries, k, excluded, allowed)
    assert items_of(keys).tolist() == wanted.tolist()
    assert scores_of(keys).tolist() == scores.tolist()


@pytest.mark.parametrize("items", [1, 30, 1000])
def test_tiny_catalogues_build_an_index_even_when_told_to_tune(items):
    vectors, queries = clustered(items, 40)
    settings = IndexSettings(exact_below=0)
    index, report = tuned_index(vectors, queries, ItemSets.empty(40), settings, seed=0)
    assert report.recall == 1
    assert (items_of(index.search(queries, 10)) == by_sorting(vectors, queries, 10)[0]).all()


def test_identical_vectors_still_give_full_lists():
    vectors, queries = clustered(1, 1)
    vectors, queries = vectors.repeat(3000, axis=0), queries.repeat(20, axis=0)
    settings = IndexSettings(exact_below=0, k=10)
    index, _ = tuned_index(vectors, queries, ItemSets.empty(20), settings, seed=0)
    assert items_of(index.search(queries[:1], 10)).tolist() == [list(range(10))]


def test_a_large_catalogue_gets_an_approximate_index_that_meets_its_target(large):
    index, report, queries = large
    assert report.structure.startswith("IVF")
    assert 0.97 <= report.recall < 1
    assert len(report.tried) > 2
    found = items_of(index.search(queries, 100))
    assert recall(found, by_sorting(index.vectors, queries, 100)[0]) == pytest.approx(
        report.recall, abs=0.015
    )


def test_the_recall_target_and_the_size_limit_steer_the_choice():
    vectors, queries = clustered(20_000, 300)

    def chosen(**settings):
        excluded = ItemSets.empty(300)
        return tuned_index(vectors, queries, excluded, IndexSettings(k=20, **settings), seed=0)[1]

    assert chosen().structure == chosen(exact_below=0, recall=1).structure == "Flat"
    loose, again = chosen(exact_below=0, recall=0.6), chosen(exact_below=0, recall=0.6)
    assert 0.6 <= loose.recall < 0.9
    assert loose.k == 20
    assert (loose.parameters, loose.recall) == (again.parameters, again.recall)


def test_a_filter_that_allows_three_of_fifty_thousand_gives_those_three(large):
    index, _, queries = large
    allowed = np.isin(np.arange(50_000), [5, 20_000, 40_001])
    for row in items_of(index.search(queries, 10, allowed=allowed)).tolist():
        assert sorted(row[:3]) == [5, 20_000, 40_001]
        assert row[3:] == [-1] * 7


def test_lists_stay_full_when_everything_near_the_user_is_ruled_out(large):
    index, _, queries = large
    query = queries[:1]
    nearest = by_sorting(index.vectors, query, 5000)[0]
    allowed = ~np.isin(np.arange(50_000), nearest)
    wanted = by_sorting(index.vectors, query, 10, allowed=allowed)[0]
    assert (items_of(index.search(query, 10, allowed=allowed)) == wanted).all()
    assert (items_of(index.search(query, 10, ItemSets.of_lists(nearest))) == wanted).all()


@pytest.mark.parametrize(("k", "share"), [(10, 0.1), (100, 0.5), (500, 1), (5000, 1)])
def test_recall_holds_with_exclusions_filters_and_longer_lists(large, k, share):
    index, _, queries = large
    excluded, allowed = (
        some_excluded(40, 50_000, 0.001),
        np.random.default_rng(0).random(50_000) < share,
    )
    found = items_of(index.search(queries[:40], k, excluded, allowed))
    assert recall(found, by_sorting(index.vectors, queries[:40], k, excluded, allowed)[0]) > 0.95
    assert allowed[found].all()
    assert all(len(set(row)) == k and min(row) >= 0 for row in found.tolist())


@pytest.mark.parametrize("approximate", [False, True])
def test_lists_do_not_depend_on_the_batch(large, approximate):
    index, _, queries = large
    index = index if approximate else Index(index.vectors)
    queries, excluded = np.tile(queries, (3, 1)), some_excluded(600, 50_000, 0.002)
    together = index.search(queries, 100, excluded)
    for size in (1, 7, 50):
        for rows in np.arange(100 // size * size).reshape(-1, size):
            assert (index.search(queries[rows], 100, excluded.take(rows)) == together[rows]).all()


def test_an_approximate_index_survives_saving(large, tmp_path):
    index, report, queries = large
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index", report)
    assert (loaded.search(queries, 100) == index.search(queries, 100)).all()


def test_the_tuner_goes_deeper_where_codes_cannot_tell_items_apart():
    others, _ = clustered(20_000, 1)
    rng = np.random.default_rng(1)
    centre = rng.standard_normal(24)
    twins = GRID.items(unit(centre + 0.01 * rng.standard_normal((400, 24))), 3)
    queries = GRID.queries(unit(centre + 0.5 * rng.standard_normal((200, 24))))
    settings = IndexSettings(k=10, exact_below=1_000)
    _, report = tuned_index(np.vstack([others, twins]), queries, ItemSets.empty(200), settings, 0)
    deep = [each for each in report.tried if each.parameters.get("candidates", 0) > 12 * 10]
    assert deep
    assert all(each.recall >= settings.recall for each in deep)
