import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder

from tests import planted
from towerline import FeatureExtractor, Settings, TowerlineError, ingest
from towerline.data import ITEM, USER
from towerline.features import Histories
from towerline.features.batching.dataset import TfDatasetGenerator
from towerline.features.pipeline_steps import IdEncoder

SCHEMA = planted.schema(
    {"age": "number"}, {"tags": "categories"}, context={"device": "category"}, order="at"
)
EVENTS = pd.DataFrame(
    [("b", "007", 2, "app"), ("b", "7", 1, "web"), ("é", "7", 1, "app"), ("a", "x", 5, "web")],
    columns=["user", "item", "at", "device"],
).assign(age=[30, 30, 40, 50], tags=["p|q", "p", "p", "q"])


def log_of(events):
    return ingest(SCHEMA, events, settings=Settings(split={"method": "none"}))


@pytest.fixture(scope="module")
def log():
    return log_of(EVENTS)


def as_ids(histories, extractor):
    rows = np.split(extractor.item_ids_[histories.items].to_numpy(), histories.offsets[1:-1])
    return dict(zip(extractor.user_ids_, map(list, rows), strict=True))


def test_it_keeps_the_scikit_learn_contract(log):
    extractor = FeatureExtractor(SCHEMA)
    with pytest.raises(NotFittedError):
        extractor.transform(log)
    assert extractor.fit(log) is extractor
    assert isinstance(extractor, TfDatasetGenerator)
    copy = clone(extractor)
    assert copy.get_params() == extractor.get_params()
    assert not hasattr(copy, "user_ids_")
    assert as_ids(copy.fit_transform(log), copy) == {"a": ["x"], "b": ["7", "007"], "é": ["7"]}


@pytest.mark.parametrize("reloaded", [False, True])
def test_its_pipeline_encodes_ids_and_features(log, reloaded, tmp_path):
    extractor = FeatureExtractor(SCHEMA).fit(log)
    if reloaded:
        extractor.save(tmp_path)
        extractor = FeatureExtractor.load(tmp_path)
    assert isinstance(extractor._ppl, Pipeline)
    ids = extractor._ppl["user_id"].transformer
    assert isinstance(ids, ColumnTransformer)
    assert isinstance(ids.named_transformers_["id"], OrdinalEncoder)

    users = pd.DataFrame({USER: ["é", "nobody", "a"], "age": [40.0, np.nan, 50.0]})
    encoded = extractor._ppl.transform({"user": users, "item": log.items(), "context": EVENTS})
    assert encoded["user_id"].ravel().tolist() == [2, -1, 0]
    assert extractor.user_codes(users[USER]).tolist() == [2, -1, 0]
    assert encoded["item_id"].ravel().tolist() == extractor.item_codes(log.items()[ITEM]).tolist()
    assert encoded["item_features"].tokens.tolist() == extractor.item_features_.tokens.tolist()


def test_the_steps_of_its_pipeline_are_what_encodes(log):
    extractor = FeatureExtractor(SCHEMA).fit(log)
    extractor._ppl["item_id"].transformer.fit(pd.DataFrame({ITEM: ["x", "7"]}))
    assert extractor.transform(log).items.tolist() == [0, 1, 1]
    assert extractor.encode_item_features(log.items()).tokens.size
    extractor._ppl["item_features"].set_params(transformer__columns={}).fit({"item": log.items()})
    assert not extractor.encode_item_features(log.items()).tokens.size


def test_the_id_encoder_gives_what_its_parent_gives():
    fitted, asked = (
        pd.DataFrame({"id": ["7", "a", "a", "é"]}),
        pd.DataFrame({"id": ["é", "z", "7"]}),
    )
    parent = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(fitted)
    codes = (encoder := IdEncoder().fit(fitted)).transform(asked)
    assert codes.tolist() == parent.transform(asked).tolist()
    assert encoder.inverse_transform(codes).tolist() == parent.inverse_transform(codes).tolist()


def test_unknown_ids_are_left_out_and_contexts_stay_in_step(log):
    extractor = FeatureExtractor(SCHEMA).fit(log)
    news = pd.DataFrame({"user": ["aa", "b"], "item": ["7", "new"], "at": 0, "device": "app"})
    later = log_of(pd.concat([EVENTS, news]))
    assert as_ids(extractor.transform(later), extractor) == as_ids(
        extractor.transform(log), extractor
    )
    devices = extractor.encoders_["context"].token_names()[
        extractor.transform_contexts(later).tokens
    ]
    assert [name[-3:] for name in devices] == ["web", "web", "app", "app"]


def test_histories_follow_any_order_of_user_ids(log):
    histories = Histories.from_log(log, pd.Index(["é", "nobody", "b"]), log.item_ids)
    assert histories.lengths.tolist() == [1, 0, 2]
    assert log.item_ids[histories.items].tolist() == ["7", "7", "007"]


def test_a_newer_format_is_refused(log, tmp_path):
    FeatureExtractor(SCHEMA).fit(log).save(tmp_path)
    (tmp_path / "features.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(TowerlineError, match="format 99"):
        FeatureExtractor.load(tmp_path)


def test_the_dataset_has_the_documented_shape(log):
    (batch,) = FeatureExtractor(SCHEMA).fit(log).make_dataset(log)
    assert set(batch) == {"query", "candidate", "negatives", "weight"}
    assert set(batch["query"]) == {"user_id", "user_features", "context", "history", "segment"}
    assert set(batch["candidate"]) == {"item_id", "item_features"}
    assert set(batch["negatives"]) == {"item_id", "item_features", "log_probability"}
    assert batch["weight"].numpy().sum() == len(EVENTS)
