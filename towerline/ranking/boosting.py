"""Trains the trees with CatBoost, and checks them against the first stage on other users."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from towerline.ranking.check import RankerCheck
from towerline.ranking.examples import FOLDS, Examples, chance_of_sampling
from towerline.ranking.pool_signals import BELOW_BEST
from towerline.ranking.second_stage import HEAD, starting_scores
from towerline.ranking.trees import LEAF_STEP, Trees
from towerline.threads import core_count

FEWEST_QUERIES = 30
ENOUGH_TO_CHECK = 1_000
TREES, DEPTH = 120, 6
# Labels are few and noisy, so splits are partly random and leaves shrink hard.
PARAMETERS = {
    "loss_function": "QuerySoftMax",
    "learning_rate": 0.25,
    "depth": DEPTH,
    "rsm": 0.15,
    "border_count": 32,
    "l2_leaf_reg": 60,
    "score_function": "L2",
    "random_strength": 8,
    "bootstrap_type": "No",
    "leaf_estimation_method": "Newton",
    "leaf_estimation_iterations": 1,
    "allow_writing_files": False,
    "logging_level": "Silent",
}


def checked_trees(examples: Examples, seed: int) -> tuple[Trees | None, RankerCheck]:
    """Cross-validation by user, which stops once enough queries have been checked."""
    unchecked = None, RankerCheck(queries=len(examples))
    if len(np.unique(examples.users[examples.whole])) < FEWEST_QUERIES:
        return unchecked
    folds, first, both = examples.users % FOLDS, [], []
    for fold in np.unique(folds[examples.whole]):
        trees = fit_trees(examples.where((folds != fold)[examples.rows]), seed)
        if trees is None:
            return unchecked
        others = examples.where((folds == fold)[examples.rows])
        first.append(quality(others, others.signals[BELOW_BEST]))
        both.append(
            quality(others, starting_scores(others.signals) + trees.predict(others.signals))
        )
        if sum(map(len, first)) >= ENOUGH_TO_CHECK:
            break
    top, depth = np.concatenate(both).mean(axis=0) / (np.concatenate(first).mean(axis=0) + 1e-9) - 1
    check = RankerCheck(queries=len(examples), top=top, depth=depth)
    if not check.passed:
        return None, check
    return trees if len(first) == 1 else fit_trees(examples, seed), check


def fit_trees(examples: Examples, seed: int) -> Trees | None:
    """A softmax over each query's candidates. None where there is nothing to tell apart."""
    import catboost

    data = examples.where(examples.sampled)
    names = [name for name, values in data.signals.items() if (values != values[:1]).any()]
    if not names or data.labels.all():
        return None
    # A user with many positives counts for more than one with few, but not in proportion.
    targets = data.labels / np.sqrt(data.wanted)[data.rows]
    pool = catboost.Pool(
        np.stack([data.signals[name] for name in names], dtype=np.float32).T,
        targets,
        group_id=data.rows,
        baseline=starting_scores(data.signals)
        - np.log(chance_of_sampling(data.labels, data.signals)),
    )
    options = {"iterations": TREES, "random_seed": seed, "thread_count": core_count()}
    model = catboost.CatBoost(PARAMETERS | options).fit(pool)
    with TemporaryDirectory() as scratch:
        model.save_model(f"{scratch}/model.json", "json")
        grown = json.loads(Path(scratch, "model.json").read_bytes())["oblivious_trees"]
    importance = model.get_feature_importance(type="PredictionValuesChange") / 100
    return _converted(grown, names, dict(zip(names, np.nan_to_num(importance), strict=True)))


def _converted(grown: list[dict], names: list[str], importance: dict[str, float]) -> Trees:
    """A shallower tree is filled up with a test that nothing passes."""
    never = names[0], float(np.finfo(np.float32).max)
    numbers, tests, leaves = {never: 0}, [], []
    for tree in grown:
        splits = [(names[s["float_feature_index"]], s["border"]) for s in tree["splits"] or ()]
        splits += [never] * (DEPTH - len(splits))
        tests.append([numbers.setdefault(split, len(numbers)) for split in splits])
        values = np.rint(np.array(tree["leaf_values"]) / LEAF_STEP).astype(int)
        leaves.append(np.resize(values, 2**DEPTH).tolist())
    signals, borders = map(list, zip(*numbers, strict=True))
    return Trees(
        signals=signals, borders=borders, tests=tests, leaves=leaves, importance=importance
    )


def quality(examples: Examples, scores: np.ndarray) -> np.ndarray:
    """[queries, 2]: NDCG@10, and recall in the whole head."""
    rows, gains = examples.rows, 1 / np.log2(np.arange(10) + 2)
    order = np.lexsort((-scores, rows))
    hits = np.flatnonzero(examples.labels[order])
    rows, places = rows[hits], hits - examples.offsets[rows[hits]]
    top = np.bincount(rows[places < 10], gains[places[places < 10]], len(examples))
    found = np.bincount(rows[places < HEAD], minlength=len(examples))
    ideal = gains.cumsum()[np.minimum(examples.wanted, 10) - 1]
    return np.column_stack([top / ideal, found / examples.wanted])
