import catboost
import numpy as np
import pytest

from towerline import TowerlineError
from towerline.ranking.boosting import checked_trees, fit_trees, quality
from towerline.ranking.check import RankerCheck
from towerline.ranking.examples import Examples, chance_of_sampling
from towerline.ranking.pool_signals import BELOW_BEST, RANK
from towerline.ranking.trees import Trees

CANDIDATES = 130


def examples(first, other, queries=400):
    """Each query takes one candidate, by a softmax of two signals with these weights."""
    rng = np.random.default_rng(0)
    scores, hint = rng.standard_normal((2, queries, CANDIDATES), "f")
    scores = -first * np.sort(scores)
    taken = (scores + other * hint + rng.gumbel(size=hint.shape)).argmax(axis=1)
    signals = {
        BELOW_BEST: (scores - scores[:, :1]).ravel(),
        RANK: np.tile(np.arange(CANDIDATES, dtype="f"), queries),
        "hint": hint.ravel(),
        "constant": np.ones(hint.size, "f"),
    }
    labels = (np.arange(CANDIDATES) == taken[:, None]).ravel()
    offsets = np.arange(queries + 1) * CANDIDATES
    sampled = rng.random(len(labels)) < chance_of_sampling(labels, signals)
    ones = np.ones(queries, int)
    return Examples(offsets, np.arange(queries), ones, signals, labels, sampled, ones > 0)


def test_our_trees_predict_what_catboost_does(monkeypatch):
    fit, fitted = catboost.CatBoost.fit, []
    monkeypatch.setattr(catboost.CatBoost, "fit", lambda *a: fitted.append(fit(*a)) or fitted[0])
    data = examples(1, 2)
    trees = Trees.model_validate_json(fit_trees(data, seed=0).model_dump_json())
    theirs = fitted[0].predict(np.column_stack([data.signals[name] for name in trees.importance]))
    assert theirs.std() > 0.5
    np.testing.assert_allclose(trees.predict(data.signals), theirs, atol=2e-3)
    with pytest.raises(TowerlineError, match="no signal 'hint'"):
        trees.predict({name: data.signals[name] for name in (BELOW_BEST, RANK)})


def test_trees_are_used_where_a_signal_adds_to_the_first_stage():
    trees, check = checked_trees(examples(1, 2), seed=0)
    assert check.top > 0.5
    assert check.finding.startswith("two stages: NDCG@10 +")
    assert max(trees.importance, key=trees.importance.get) == "hint"


def test_trees_are_not_used_where_the_first_stage_cannot_be_beaten():
    trees, check = checked_trees(examples(1000, 0), seed=0)
    assert trees is None
    assert check.finding.startswith("one stage: trees gave")


def test_a_gain_at_the_top_does_not_excuse_a_loss_in_depth():
    assert not RankerCheck(queries=500, top=0.1, depth=-0.01).passed


def test_few_queries_give_one_stage():
    trees, check = checked_trees(examples(1, 2, queries=20), seed=0)
    assert trees is None
    assert check.finding == "one stage: 20 validation queries are too few for trees"


def test_quality_worked_by_hand():
    labels = np.isin(np.arange(150), [1, 120])
    data = Examples(np.array([0, 150]), np.zeros(1), np.array([3]), {}, labels, labels, [True])
    ideal = 1 + 1 / np.log2(3) + 1 / 2
    np.testing.assert_allclose(quality(data, -np.arange(150.0)), [[1 / np.log2(3) / ideal, 1 / 3]])
