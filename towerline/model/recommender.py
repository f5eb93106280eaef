"""The model as users see it: train, refresh, save and load."""

from collections import ChainMap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd

from towerline.config import Settings
from towerline.data import EventLog
from towerline.errors import TowerlineError
from towerline.features.extractor import FeatureExtractor
from towerline.formats import read_record, write_record
from towerline.model import weights
from towerline.model.conversion import convert
from towerline.model.export import export_query_tower
from towerline.model.hyperparameters import Hyperparameters
from towerline.model.training import procedures
from towerline.model.training.checkpoint import Checkpoint
from towerline.model.training.procedures import Pretrained, TrainingRecord
from towerline.model.two_towers import TwoTowerModel
from towerline.runtime.model import FEATURES, FORMAT, MANIFEST, TOWERS, RuntimeModel


class Recommender(TwoTowerModel):
    """A two-tower retrieval model.

    The layers follow from the extractor's schema, and their sizes from the settings and the events
    given to `train`.
    """

    record: TrainingRecord | None = None

    def train(
        self,
        log: EventLog,
        *,
        start_from: Recommender | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Train on the training events, with early stopping on the validation events.

        `start_from` gives a warm start: ids and tokens that it knows keep their embeddings.
        """
        pretrained = start_from._as_pretrained() if start_from else None
        self.record = procedures.train(self, log, pretrained, checkpoint)
        return self

    def fit(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        """Keras's own loop, on `make_dataset`. `train` is the usual way."""
        if not self.built or isinstance(x, EventLog | pd.DataFrame):
            raise TowerlineError(
                "call train(log) to train a Recommender; Keras's fit goes on from there, on the "
                "extractor's make_dataset(log)"
            )
        return super().fit(x, *arguments, **options)

    def refresh(
        self, extractor: FeatureExtractor, log: EventLog, checkpoint: Checkpoint | None = None
    ) -> Self:
        """A new model: this one, fine-tuned on every event of `log`, held-out ones included."""
        refreshed = type(self)(extractor, self.settings)
        refreshed.record = procedures.refresh(refreshed, log, self._as_pretrained(), checkpoint)
        return refreshed

    def to_runtime(self) -> RuntimeModel:
        """A snapshot that runs without TensorFlow."""
        temporary = TemporaryDirectory(prefix="towerline-")
        self.save(temporary.name)
        return RuntimeModel(Path(temporary.name), temporary)

    def export_query_tower(self, folder: Path | str) -> None:
        export_query_tower(self, Path(folder))

    def save(self, folder: Path | str) -> None:
        """Write a self-contained folder of JSON, Parquet, NumPy and LiteRT files."""
        folder, record = Path(folder), self._as_pretrained().record
        self.extractor.save(folder / FEATURES)
        weights.save_weights(self, folder / "weights.npz")
        convert(self, record.refreshed_on).save(folder / TOWERS)
        (folder / "training.json").write_text(record.model_dump_json(indent=2))
        settings = self.settings.model_dump(include={"seed", "features", "model", "training"})
        stored = {"settings": settings, "plan": self.hyperparameters.model_dump()}
        write_record(folder / MANIFEST, FORMAT, stored)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        folder = Path(folder)
        stored = read_record(folder / MANIFEST, FORMAT)
        self = cls(FeatureExtractor.load(folder / FEATURES), Settings(**stored["settings"]))
        with np.load(folder / "weights.npz") as arrays:
            self.build_towers(Hyperparameters(**stored["plan"]), arrays["users_with_ids"])
            tokens = folder / TOWERS / "item_features_tokens.npy"
            shared = {weights.ITEM_TOKENS: np.load(tokens)} if tokens.exists() else {}
            weights.assign_weights(self, ChainMap(shared, arrays))
        self.record = TrainingRecord.model_validate_json((folder / "training.json").read_bytes())
        return self

    def _as_pretrained(self) -> Pretrained:
        self.require_weights()
        assert self.record
        return Pretrained(self, self.record)
