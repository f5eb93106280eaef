"""A shop whose users go from each item to its successor, which barely trained towers miss."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd

from towerline import FeatureExtractor, Recommender, Retriever, Schema, Settings, ingest

COUNT, USERS, START = 600, 900, 1_700_000_000
SCHEMA = Schema(
    user={"user": "id"},
    item={"item": "id", "kind": "category"},
    attributes={"brand": "category", "tags": "categories", "margin": "number"},
    timestamp="at",
    dislike=["stars<2"],
)
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(COUNT)], "kind": np.arange(COUNT) % 40})
ITEMS["brand"] = [None if n % 11 == 0 else f"{'bB'[n % 2]}{n // 3 % 7}" for n in range(COUNT)]
ITEMS["tags"] = ["|".join(f"t{m}" for m in (2, 3, 5) if n % m == 0) for n in range(COUNT)]
ITEMS["margin"] = np.arange(COUNT) * 37 % 100
WITHDRAWN = set(ITEMS["item"][::50])


def event_table():
    rng, steps = np.random.default_rng(0), np.arange(20)
    items = (rng.integers(COUNT, size=(USERS, 1)) + steps) % COUNT
    items[::3, 17] = items[::3, 2]
    times = START + np.sort(rng.integers(50 * 86_400, size=items.shape))
    users = np.repeat([f"u{n}" for n in range(USERS)], len(steps))
    events = pd.DataFrame({"user": users, "item": ITEMS["item"].to_numpy()[items.ravel()]})
    disliked = {"user": "u0", "item": f"i{(items[0, -1] + 1) % COUNT}", "at": START, "stars": 1}
    return pd.concat([events.assign(at=times.ravel(), stars=5), pd.DataFrame([disliked])])


def built(events, seen):
    chosen = Settings(
        seen=seen, model={"embedding_dim": 8}, training={"epochs": 1, "learning_rate": 1e-4}
    )
    log = ingest(SCHEMA, events, items=ITEMS[~ITEMS["item"].isin(WITHDRAWN)], settings=chosen)
    past = log.before_test()
    model = Recommender(FeatureExtractor(SCHEMA).fit(past), chosen).train(past).to_runtime()
    retriever = Retriever.build(model, past, chosen)
    return SimpleNamespace(log=log, past=past, model=model, settings=chosen, retriever=retriever)


@functools.cache
def trained_chain(seen):
    return built(event_table(), seen)
