"""A grocer with coarse categories, nine tenths of whose catalogue never sold."""

import shutil

import numpy as np
import pandas as pd
import pytest

from towerline import FeatureExtractor, Recommender, Retriever, Schema, Settings, ingest
from towerline.evaluation import evaluate
from towerline.features import Histories
from towerline.ranking.counting import count_baskets

AISLES, SOLD, COUNT = 20, 200, 2_000
ITEMS = pd.DataFrame({"item": range(COUNT), "aisle": np.arange(COUNT) % AISLES})
SETTINGS = Settings(
    seen="allow", model={"embedding_dim": 16}, training={"epochs": 3}, ranking={"enabled": False}
)


def partner(item):
    """It lies in another aisle."""
    return item ^ 1


@pytest.fixture(scope="module")
def grocer():
    rng, rows = np.random.default_rng(0), []
    appeal = rng.lognormal(size=SOLD)
    for user in range(500):
        for time in rng.integers(60 * 86_400, size=4) + 1_700_000_000:
            first, other = rng.choice(SOLD, 2, p=appeal / appeal.sum())
            rows += [(user, item, time) for item in (first, partner(first), other)]
    schema = Schema(user={"user": "id"}, item={"item": "id", "aisle": "category"}, timestamp="at")
    log = ingest(schema, pd.DataFrame(rows, columns=["user", "item", "at"]), items=ITEMS)
    past = log.before_test()
    model = Retriever.build(
        Recommender(FeatureExtractor(schema).fit(past), SETTINGS).train(past), past
    )
    return model, log, np.argsort(-appeal)[:30].tolist()


def test_dead_stock_does_not_crowd_out_the_substitutes(grocer):
    model, _, best_sellers = grocer
    found = np.array([one.items for one in model.similar(best_sellers, 8)], int)
    assert (found >= SOLD).mean() < 0.1
    assert (found % AISLES == np.array(best_sellers)[:, None] % AISLES).mean() > 0.7


def test_an_item_that_is_known_to_be_new_is_found(grocer):
    model, _, [item, *_] = grocer
    grown = model.with_items(pd.DataFrame({"item": ["launch"], "aisle": [item % AISLES]}))
    assert "launch" in grown.similar(item).items


def test_a_reserve_gives_items_that_nobody_had_an_audience(grocer):
    model, _, _ = grocer
    lists = model.recommend(model.user_ids[:100], reserve={"where": "new=1", "places": 2})
    found = np.array([one.items for one in lists], int)
    assert ((found[:, :4] >= SOLD).sum(axis=1) >= 2).all()
    assert len(np.unique(found[found >= SOLD])) > 6


def test_together_finds_the_complement_and_never_the_baskets_own_items(grocer):
    model, log, best_sellers = grocer
    lists = model.together([[item] for item in best_sellers], 1)
    assert [int(one.items[0]) for one in lists] == list(map(partner, best_sellers))
    basket = [str(item) for item in (best_sellers[0], partner(best_sellers[0]))]
    rules = {"pin": basket, "seen": "allow"}
    assert set(model.together([*basket, "gone"], COUNT, **rules).items).isdisjoint(basket)
    assert not model.together(["gone"]).personal
    assert model.together([]).items == model.recommend("nobody").items
    figures = evaluate(model, log, SETTINGS).together
    assert figures.baskets > 100
    assert 0.05 < figures.cooccurrence < 0.1
    assert figures.precision > 0.9 * figures.cooccurrence


def test_a_model_that_stored_no_tables_gives_the_same_lists(grocer, tmp_path):
    model, _, best_sellers = grocer
    model.save(tmp_path)
    shutil.rmtree(tmp_path / "tables")
    bare = Retriever.load(tmp_path)
    assert bare.together(best_sellers[:3]) == model.together(best_sellers[:3])
    assert bare.similar(best_sellers) == model.similar(best_sellers)


def test_an_item_that_never_sold_costs_little_more_than_its_half_precision_vector(grocer, tmp_path):
    grocer[0].save(tmp_path)
    parts = (
        "index/flat.faiss",
        "recommender/towers/[hi]*y.npy",
        "recommender/towers/item_v*",
        "*/*.npz",
    )
    files = [file for part in parts for file in tmp_path.glob(part) if file.name != "signals.npz"]
    assert len(files) == 4
    assert sum(file.stat().st_size for file in files) < 1.5 * COUNT * 16 * 4


def test_baskets_are_visits_and_each_counts_once_however_large():
    day = 86_400
    items, times = [[0, 1, 0, 2, 3, 4], [5, 0]], [[0, 60, day, day, day, day], [0, 2 * day]]
    table = count_baskets(Histories.from_lists(items, times), 6, "time", None)
    row = slice(*table.offsets[:2])
    shares = dict(zip(table.items[row].tolist(), table.values[0, row].tolist(), strict=True))
    assert shares == pytest.approx({1: 1 / 32, 2: 1 / 96, 3: 1 / 96, 4: 1 / 96})
