from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from towerline.config import Settings
from towerline.evaluation.refresh_checks import fault_of_vectors, list_overlap


def model(seed=0, items=400, recall=1.0):
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        user_ids=pd.Index([f"u{n}" for n in range(200)]),
        item_ids=pd.Index([f"i{n}" for n in range(items)]),
        user_vectors=rng.normal(size=(200, 17)).astype("f"),
        item_vectors=rng.normal(size=(items, 17)).astype("f"),
        index_report=SimpleNamespace(recall=recall),
    )


def test_new_items_another_order_and_another_trend_are_no_disagreement():
    refreshed = model(items=500)
    refreshed.item_ids, refreshed.item_vectors = (
        refreshed.item_ids[::-1],
        refreshed.item_vectors[::-1],
    )
    refreshed.item_vectors[:, -1] *= -100
    assert list_overlap(refreshed, model()) == 1
    assert fault_of_vectors(refreshed, model(), Settings()) is None


@pytest.mark.parametrize("items", [20, 400, 5000])
def test_unrelated_vectors_are_refused_at_any_size(items):
    unrelated, evaluated = model(1, items), model(0, items)
    assert list_overlap(unrelated, evaluated) < 0.05
    assert "retraining.min_overlap" in fault_of_vectors(unrelated, evaluated, Settings())
    assert (
        fault_of_vectors(unrelated, evaluated, Settings.load(None, ["retraining.min_overlap=0"]))
        is None
    )


@pytest.mark.parametrize("vectors", ["user_vectors", "item_vectors"])
def test_one_value_that_is_not_finite_is_refused(vectors):
    refreshed = model()
    getattr(refreshed, vectors)[7, 3] = np.nan
    assert "not finite" in fault_of_vectors(refreshed, model(), Settings())


def test_an_index_that_lost_its_recall_is_refused():
    assert "recall 0.80" in fault_of_vectors(model(recall=0.8), model(), Settings())
    assert fault_of_vectors(model(recall=0.96), model(), Settings()) is None
