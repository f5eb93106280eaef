import json
from dataclasses import dataclass

import pandas as pd
import pytest

from towerline.config import Settings
from towerline.data import EventLog, ingest
from towerline.data.example import write_example
from towerline.evaluation import Evaluation, evaluate
from towerline.features.extractor import FeatureExtractor
from towerline.retrieval import Retriever
from towerline.schema import Schema

SCRIPT = "<script>alert(1)</script>"


@dataclass
class Shop:
    log: EventLog
    settings: Settings
    retriever: Retriever
    evaluation: Evaluation
    training: dict


def trained_on(log, settings):
    from towerline.model import Recommender

    past = log.before_test()
    extractor = FeatureExtractor(log.schema, settings.features).fit(past)
    return Retriever.build(Recommender(extractor, settings).train(past), past, settings)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A model of a small generated shop in which every item's title starts with a script."""
    folder = tmp_path_factory.mktemp("shop")
    example = write_example(folder, users=400, items=200, events=8_000)
    items = pd.read_parquet(example.items)
    items["title"] = SCRIPT + items["title"]
    settings = Settings.load(overrides=["training.epochs=3", "seen=allow"])
    log = ingest(
        Schema.load(example.schema), example.events, example.users, items, settings=settings
    )
    retriever = trained_on(log, settings)
    training = json.loads((retriever.model.folder / "training.json").read_text())
    return Shop(log, settings, retriever, evaluate(retriever, log, settings), training)
