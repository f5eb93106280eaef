"""Small logs whose right answer is known, and short trainings on them."""

import numpy as np
import pandas as pd

from towerline import FeatureExtractor, Schema, Settings, ingest

DAY = 86_400
QUICK = {"model": {"embedding_dim": 16, "hidden_dims": [16]}, "training": {"epochs": 8}}


def settings(**changes):
    merged = {
        key: QUICK.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in (QUICK | changes).items()
    }
    return Settings(**merged)


def schema(user=None, item=None, **rest):
    return Schema(user={"user": "id", **(user or {})}, item={"item": "id", **(item or {})}, **rest)


def grouped_events(users=300, items=60, each=8, groups=2, seed=0):
    """User u only ever takes items i with i % groups == u % groups."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), each)
    picks = rng.random((users, items // groups)).argsort(axis=1)[:, :each].ravel()
    return pd.DataFrame(
        {
            "user": user.astype(str),
            "item": (picks * groups + user % groups).astype(str),
            "at": 1_700_000_000 + rng.integers(100 * DAY, size=len(user)),
        }
    )


def trained(schema, events, settings, users=None, items=None):
    """A model that has seen no test event, and the whole log."""
    from towerline import Recommender

    log = ingest(schema, events, users, items, settings=settings)
    extractor = FeatureExtractor(schema, settings.features).fit(log.before_test())
    return Recommender(extractor, settings).train(log.before_test()), log


def known_queries(model, log):
    from towerline.features import Queries

    histories = model.extractor.transform(log)
    return Queries(np.arange(len(histories)), model.extractor.user_features_, histories)


def share_in_own_group(model, log, groups=2, k=10):
    scores = model.encode_users(known_queries(model, log)) @ model.encode_items().T
    users, items = model.extractor.user_ids_.astype(int), model.extractor.item_ids_.astype(int)
    best = items.to_numpy()[np.argsort(-scores)[:, :k]]
    return (best % groups == users.to_numpy()[:, None] % groups).mean()
