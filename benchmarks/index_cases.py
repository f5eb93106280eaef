"""The vectors that the index benchmark searches: those of models trained for fixed epochs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.task import Task
from towerline import Retriever, Schema, Settings, ingest

Vectors = tuple[np.ndarray, np.ndarray]
"""Of the items, and of the users."""

_SETTINGS = ["model.embedding_dim=64", "seen=exclude", "ranking.enabled=false", "index.recall=1"]
_ITEMS_PER_SHELF, _BRANCHES, _IMAGE_WIDTH = 200, 16, 48
_EVENTS_PER_USER = 20


def kept(file: Path, train: Callable[[], Vectors]) -> Vectors:
    if not file.exists():
        items, users = train()
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(draft := file.with_suffix(".draft.npz"), items=items, users=users)
        draft.rename(file)
    with np.load(file) as arrays:
        return arrays["items"], arrays["users"]


def cases(items: int, data: list[Path]) -> dict[str, Callable[[], Vectors]]:
    generated = {f"generated-{items}": partial(_generated, items)} if items else {}
    return generated | {folder.name: partial(_real, folder) for folder in data}


def _real(folder: Path) -> Vectors:
    task = Task.load(folder)
    tables = {name: task.table_file(name) for name in ("users", "items")}
    return _trained(task.schema, task.train, epochs=6, **tables)


def _generated(count: int) -> Vectors:
    """A shop of many small shelves, so that different users' lists hold different items.

    An item's image is the sum of its department's, aisle's and shelf's looks and of its own. A user
    picks from one shelf and from its aisle, in proportion to the items' lognormal appeal.
    """
    rng = np.random.default_rng(0)
    shelf = np.arange(count) // _ITEMS_PER_SHELF
    image = np.zeros((count, _IMAGE_WIDTH), np.float32)
    for group in (shelf // _BRANCHES**2, shelf // _BRANCHES, shelf, np.arange(count)):
        image += rng.standard_normal((group[-1] + 1, _IMAGE_WIDTH), np.float32)[group]
    demand = np.concatenate([[0], rng.lognormal(0, 1, count).cumsum()])

    user = np.arange(2 * count) // _EVENTS_PER_USER
    width = _ITEMS_PER_SHELF * np.where(rng.random(len(user)) < 0.3, _BRANCHES, 1)
    first = rng.integers(count, size=user[-1] + 1)[user] // width * width
    drawn = rng.uniform(demand[first], demand[np.minimum(first + width, count)])
    ids = rng.permutation(count)
    events = pd.DataFrame({"user_id": user, "item_id": ids[np.searchsorted(demand, drawn) - 1]})
    schema = Schema.model_validate(
        {"user": {"user_id": "id"}, "item": {"item_id": "id", "image": "vector"}}
    )
    items = pd.DataFrame({"item_id": ids, "image": list(image)})
    return _trained(schema, events, epochs=1, items=items)


def _trained(
    schema: Schema, events: pd.DataFrame, epochs: int, **tables: pd.DataFrame | Path | None
) -> Vectors:
    from towerline import FeatureExtractor, Recommender

    settings = Settings.load(overrides=[*_SETTINGS, f"training.epochs={epochs}"])
    log = ingest(schema, events, tables.get("users"), tables.get("items"), settings=settings)
    recommender = Recommender(FeatureExtractor(schema, settings.features).fit(log), settings)
    model = Retriever.build(recommender.train(log), log, settings, precompute=False)
    return model.item_vectors, model.user_vectors
