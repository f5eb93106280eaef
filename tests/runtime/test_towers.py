"""The converted towers against the same towers in TensorFlow."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

from tests import planted
from tests.model.test_recommender import EVENTS, ITEMS, PLAIN, USERS
from towerline.features import Histories

FORMS = {
    "times": ({"timestamp": "at"}, {"attention_layers": 2, "history_length": 20}),
    "a set, with user ids": ({}, {"use_user_ids": True}),
    "user ids, no history": ({"order": "at"}, {"use_history": False}),
    "features only": ({"order": "at"}, PLAIN),
}


@pytest.mark.parametrize(("clock", "model"), FORMS.values(), ids=FORMS)
def test_litert_gives_the_vectors_that_tensorflow_gives(clock, model):
    columns = {"side": "category", "taste": "vector"}, {"kind": "category", "look": "vector"}
    schema = planted.schema(*columns, context={"device": "category"}, **clock)
    rng = np.random.default_rng(0)
    events = EVENTS.assign(device=rng.choice(["app", "web"], len(EVENTS)))
    events.loc[events.index[:70], "user"] = "0"  # enough events for an id embedding
    users = USERS.assign(taste=rng.normal(size=(300, 3)).tolist())
    items = pd.concat([ITEMS, ITEMS[:5].assign(item=[f"00{n}" for n in range(5)])])  # never sold
    settings = planted.settings(model=model, training={"epochs": 2})
    trained, log = planted.trained(schema, events, settings, users, items)
    towers, extractor = trained.to_runtime().towers, trained.extractor

    lengths = [0, 1, 7, 8, 19, 20, 1500, *rng.integers(40, size=293)]
    times = [np.sort(rng.integers(10**6, size=length)) for length in lengths]
    histories = Histories.from_lists([rng.integers(60, size=n) for n in lengths], times)
    queries = replace(planted.known_queries(trained, log), histories=histories)
    queries.users[1::3] = -1
    for context in None, extractor.encode_context(events[:300]):
        asked = replace(queries, context=context)
        for one_by_one in False, True:
            found = towers.encode_users(asked, one_by_one=one_by_one)
            # LiteRT's L2 normalisation adds no epsilon, which shows in nearly blank queries.
            np.testing.assert_allclose(found, normalize(trained.encode_users(asked)), atol=1e-5)

    features = extractor.item_features_
    np.testing.assert_allclose(towers.item_vectors, trained.encode_items(), atol=3e-4)
    new = towers.encode_new_items(features)
    np.testing.assert_allclose(new, trained.encode_items(features), atol=1e-5)
