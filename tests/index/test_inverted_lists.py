import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.index.test_index import by_sorting, clustered, recall, unit
from towerline.index import codes
from towerline.index.grid import snap
from towerline.index.index import Index, IndexReport
from towerline.index.keys import items_of
from towerline.index.routing import STEP, Router, project


@given(lists=st.integers(1, 700), share=st.floats(0, 1), seed=st.integers(0, 9))
def test_routing_gives_the_lists_whose_centre_and_bonus_score_best(lists, share, seed):
    rng, probes = np.random.default_rng(seed), max(int(share * lists), 1)
    centres = snap(0.7 * unit(rng.standard_normal((lists, 6))), STEP)
    router = Router(np.eye(6), centres, snap(rng.uniform(0, 0.25, lists), STEP))
    projected = project(rng.standard_normal((200, 6)), router.projection)
    probed, scores = router.route(projected, probes)

    of_centres = projected[:, :-1] @ centres.T
    hoped = of_centres + router.bonus
    best = -np.sort(-hoped)[:, :probes]
    assert np.abs(np.take_along_axis(hoped, probed, axis=1) - best).max() < 1e-5
    assert np.abs(np.take_along_axis(of_centres, probed, axis=1) - scores).max() < 1e-5
    assert (np.diff(np.sort(probed)) > 0).all()
    alone = router.route(projected[-1:], probes)
    assert (alone[0] == probed[-1]).all()
    assert (alone[1] == scores[-1]).all()


@pytest.mark.parametrize("count", [8, 10, 14])
def test_codes_hold_every_coordinate_and_correct_the_error_along_the_item(count):
    rng = np.random.default_rng(0)
    items, homes = unit(rng.standard_normal((2000, 13))), rng.integers(300, size=2000)
    index, columns = codes.filled_index(items, np.zeros((300, 13), np.float32), homes, count, rng)
    assert sorted(columns[columns < 13]) == list(range(13))
    assert [index.get_list_size(n) for n in range(300)] == np.bincount(homes).tolist()

    index.fine_quantizer = index.pq  # FAISS does not restore this, and only decoding needs it.
    decoded = index.reconstruct_n()
    aside = rng.standard_normal(items.shape)
    queries = 0.5 * items + 0.1 * unit(aside - items * np.vecdot(aside, items)[:, None])

    def error(weight):
        laid_out = np.column_stack([queries, np.full(2000, weight)])[:, columns]
        return np.std(np.vecdot(laid_out, decoded) - np.vecdot(queries, items))

    assert error(weight=1) < 0.5 * error(weight=0)


def test_inverted_lists_stored_before_format_4_still_open(tmp_path):
    vectors, queries = clustered(2000, 50, width=15)
    items = 0.5 * vectors
    lists = faiss.index_factory(16, "IVF16,PQ16x4fsr", faiss.METRIC_INNER_PRODUCT)
    lists.train(items)
    lists.add(items)
    flat = faiss.IndexFlatIP(16)
    flat.add(vectors)
    faiss.write_index(lists, str(tmp_path / "lists.faiss"))
    faiss.write_index(flat, str(tmp_path / "flat.faiss"))
    np.save(tmp_path / "projection.npy", np.eye(16))
    report = IndexReport(
        structure="IVF16,PQ16x4fsr",
        parameters={"probes": 3, "candidates": 20},
        k=10,
        recall=0.9,
        queries_per_second=1,
        build_seconds=1,
    )

    index = Index.load(tmp_path, report)
    lists.nprobe = 3
    _, proposed = lists.search(project(queries, np.eye(16))[:, :-1], 20)
    assert recall(index.lists.propose(queries), proposed) > 0.99
    assert recall(items_of(index.search(queries, 10)), by_sorting(vectors, queries, 10)[0]) > 0.8
