"""A tiny shop whose right answers are known, trained once for all retrieval and serving tests.

Items of the `garden` are had only by users from GB on phones, and items of `music` only by users
from FR on laptops.
"""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from towerline import Retriever, Schema, Settings, ingest
from towerline.registry import Lineage, Registry
from towerline.retrieval import Query

SCHEMA = Schema(
    user={"user": "id", "country": "category", "age": "number"},
    item={
        "item": "id",
        "department": "category",
        "tags": "categories",
        "price": "number",
        "title": "text",
        "image": "vector",
    },
    context={"device": "category"},
    timestamp="time",
    event_type="type",
    event_weights={"view": 1, "buy": 3, "return": 0},
)
SETTINGS = Settings.load(
    overrides=["seen=exclude", "model.embedding_dim=16", "training.epochs=12", "model.dropout=0.1"]
)
LOOK_ALIKE_IDS = ["9007199254740992", "9007199254740993", "007", "7"]
ODD_IDS = ["=1+1", "@sum", "-35", "-x", "+1.5", 'a,"b"', "naïve 鞋", "NA", "[bold]"]
IDS = [*LOOK_ALIKE_IDS, *ODD_IDS, *(f"i{number}" for number in range(13, 100))]
GARDEN, MUSIC = IDS[0::2], IDS[1::2]
GLUTTON_LACKS = IDS[95:]
USERS = [*LOOK_ALIKE_IDS, *ODD_IDS, *(f"u{number}" for number in range(13, 400))]
VARIED = [
    "u20",
    "nobody",
    Query(user="u21", history=GARDEN[10:13]),
    Query(history=MUSIC[10:12]),
    Query(features={"country": "FR", "age": 21}),
    Query(user="u20", context={"device": "laptop"}),
]


def item_table():
    numbers = np.arange(100)
    departments = np.where(numbers % 2, "music", "garden")
    return pd.DataFrame(
        {
            "item": IDS,
            "department": departments,
            "tags": [["sale|new", "sale", None][number % 3] for number in numbers],
            "price": np.where(numbers % 10 == 9, np.nan, numbers),
            "title": [f"{department} thing" for department in departments],
            "image": [[number % 2, 1.0 - number % 2] for number in numbers],
        }
    )


def user_table():
    countries = [["GB", "FR"][number % 2] for number in range(len(USERS))]
    return pd.DataFrame(
        {
            "user": [*USERS, "browser", "silent"],
            "country": [*countries, "FR", None],
            "age": [*(20 + number % 7 for number in range(len(USERS))), 22, None],
        }
    )


def event_table():
    rng = np.random.default_rng(0)
    rows = [
        (user, item, ["phone", "laptop"][number % 2])
        for number, user in enumerate(USERS)
        for item in rng.choice([GARDEN, MUSIC][number % 2], rng.integers(2, 16), replace=False)
    ]
    rows += [("glutton", item, "phone") for item in IDS[:95]]
    rows.append(("u20", None, "phone"))
    events = pd.DataFrame(rows, columns=["user", "item", "device"])
    events["time"] = 1_700_000_000 + rng.integers(100 * 86_400, size=len(events))
    events["type"] = rng.choice(["view", "buy"], len(events))
    return events


@dataclass(frozen=True)
class Shop:
    log: object
    recommender: object
    retriever: Retriever
    folder: Path

    def had(self, user):
        events = event_table().dropna()
        return set(events["item"][events["user"] == user])

    def publish(self, root, version, retriever=None):
        folder = self.folder
        if retriever:
            retriever.save(folder := root.parent / f"model-{version}")
        lineage = Lineage(
            run=version, started=datetime.now(UTC), code_version="0", data_fingerprint="shop"
        )
        Registry(root).publish(version, {"serving": folder}, lineage)
        return root


@functools.cache
def trained_shop(scratch):
    from towerline import FeatureExtractor, Recommender

    items = item_table()
    with_repeated_rows = pd.concat([items, items[:20]], ignore_index=True)
    log = ingest(SCHEMA, event_table(), user_table(), with_repeated_rows, settings=SETTINGS)
    past = log.before_test()
    recommender = Recommender(FeatureExtractor(SCHEMA).fit(past), SETTINGS).train(past)
    retriever = Retriever.build(recommender, log, SETTINGS)
    retriever.save(folder := scratch / "shop-model")
    return Shop(log, recommender, retriever, folder)
