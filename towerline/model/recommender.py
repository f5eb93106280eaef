"""The two-tower model."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_recommenders as tfrs

from towerline.config import Settings
from towerline.data import EventLog
from towerline.errors import TowerlineError
from towerline.features import FeatureExtractor, FeatureRows, Queries, check_towers_have_input
from towerline.formats import read_record, write_record
from towerline.model import devices, lessons, loss, weights
from towerline.model.checkpoint import Checkpoint
from towerline.model.inference import Inference
from towerline.model.kernels import take_rows
from towerline.model.layers import Noise
from towerline.model.plan import Plan
from towerline.model.towers import CandidateTower, QueryTower

FORMAT = 1
LOG_TEMPERATURE_RANGE = math.log(0.01), math.log(1.0)


class Recommender(tfrs.models.Model):
    """A query tower and a candidate tower that end, at unit length, in one space.

    The layers follow from the extractor's schema, and their sizes from the settings and the events
    given to `train`.
    """

    def __init__(self, extractor: FeatureExtractor, settings: Settings | None = None) -> None:
        devices.strategy()  # nodes have to meet before TensorFlow runs its first operation
        super().__init__(autocast=False)
        self.extractor, self.settings = extractor, settings or Settings()
        check_towers_have_input(extractor.schema, self.settings)
        self.record: lessons.TrainingRecord | None = None

    def train(
        self,
        log: EventLog,
        *,
        start_from: "Recommender | None" = None,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Learn from the training events, for as long as the validation events gain by it.

        `start_from` gives a warm start: ids and tokens that it knows keep their vectors.
        """
        self.record = lessons.learn(self, log, start_from, checkpoint)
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
    ) -> "Recommender":
        """A new model that goes on from this one, with its choices, on every event of `log`."""
        refreshed = Recommender(extractor, self.settings)
        refreshed.record = lessons.refresh(refreshed, log, self, checkpoint)
        return refreshed

    def lay_out(self, plan: Plan, users_with_ids: np.ndarray) -> None:
        """Make the towers, with fresh weights."""
        self.plan, self.users_with_ids = plan, users_with_ids
        shape, encoders = plan.architecture, self.extractor.encoders_
        rng, n_items = np.random.default_rng(self.settings.seed), len(self.extractor.item_ids_)
        self.query_tower = QueryTower(shape, users_with_ids, n_items, encoders, rng)
        self.candidate_tower = CandidateTower(shape, n_items, encoders["item"], rng)
        self.log_temperature = tf.Variable(np.log(plan.temperature), dtype=tf.float32)
        self._inference = Inference(self)
        self.built = True

    @property
    def temperature(self) -> float:
        return float(np.exp(np.clip(self.log_temperature.numpy(), *LOG_TEMPERATURE_RANGE)))

    def call(self, batch: dict[str, Any]) -> tf.Tensor:
        """The query vectors of a batch."""
        parts = self.candidate_tower.embed(batch["candidate"], Noise(), tf.float32)
        return self.query_tower(batch["query"], batch["candidate"]["item_id"], parts, Noise())

    def compute_loss(self, inputs: dict[str, Any], training: bool = False) -> tf.Tensor:
        """The loss of one element of `make_dataset`, as Keras's `fit` and `evaluate` ask for it."""
        seed = tf.random.uniform([2], maxval=1 << 30, dtype=tf.int32) if training else None
        return self.loss_of(inputs, Noise(seed))[0]

    def loss_of(self, batch: dict[str, Any], noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and how many negatives outscore their positive on average."""
        query, candidate, negatives = batch["query"], batch["candidate"], batch["negatives"]
        training = self.settings.training
        mixed = training.mixed_precision
        dtype = (
            tf.bfloat16 if (devices.has_bfloat16_gpu() if mixed is None else mixed) else tf.float32
        )
        parts = self.candidate_tower.embed(_joined(candidate, negatives), noise, dtype)
        items = self.candidate_tower(parts, noise)
        temperature = tf.exp(tf.clip_by_value(self.log_temperature, *LOG_TEMPERATURE_RANGE))
        users = self.query_tower(query, candidate["item_id"], parts, noise)
        targets = tf.reshape(query["history"]["target"], [-1])
        positives, others = take_rows(items, targets), items[tf.size(candidate["item_id"]) :]
        masked = tf.reshape(query["history"]["masked"], [-1, query["history"]["masked"].shape[2]])
        ratio = training.hard_ratio if training.mine_hard_negatives else 1.0
        losses = loss.info_nce(
            users, positives, others, negatives["log_probability"], masked, temperature, ratio
        )
        # The count is only logged, so the first queries are sample enough.
        above = loss.outscoring(users[:128], positives[:128], others, masked[:128])
        weight = tf.reshape(batch["weight"], [-1])
        return loss.weighted_mean(losses, weight), loss.weighted_mean(above, weight[:128])

    def encode_users(
        self, queries: Queries, item_features: FeatureRows | None = None
    ) -> np.ndarray:
        """[queries, dim]. `item_features` is needed where histories hold items added later."""
        return self._trained().users(queries, item_features or self.extractor.item_features_)

    def encode_items(self, features: FeatureRows | None = None) -> np.ndarray:
        """[items, dim], of the fitted catalogue, or of new items with these features."""
        if features is None:
            return self._trained().items(self.extractor.item_features_, with_ids=True)
        return self._trained().items(features, with_ids=False)

    def export_query_tower(self, folder: Path | str) -> None:
        self._trained().export_query_tower(Path(folder))

    def save(self, folder: Path | str) -> None:
        """Write a self-contained folder of JSON, Parquet and NumPy files."""
        self._trained()
        folder = Path(folder)
        self.extractor.save(folder / "features")
        weights.save_weights(self, folder / "weights.npz")
        if self.record:
            (folder / "training.json").write_text(self.record.model_dump_json(indent=2))
        settings = self.settings.model_dump(include={"seed", "features", "model", "training"})
        write_record(
            folder / "model.json", FORMAT, {"settings": settings, "plan": self.plan.model_dump()}
        )

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        folder = Path(folder)
        stored = read_record(folder / "model.json", FORMAT)
        self = cls(FeatureExtractor.load(folder / "features"), Settings(**stored["settings"]))
        with np.load(folder / "weights.npz") as arrays:
            self.lay_out(Plan(**stored["plan"]), arrays["users_with_ids"])
            for name, weight in weights.named_weights(self).items():
                weight.assign(arrays[name])
        self.record = lessons.TrainingRecord.model_validate_json(
            (folder / "training.json").read_bytes()
        )
        return self

    def _trained(self) -> Inference:
        if not self.built:
            raise TowerlineError("this Recommender has no weights yet: call train or load first")
        return self._inference


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Two sets of items as one, so that the tower runs, and its tables are updated, once."""
    bags = first["item_features"], dict(second["item_features"])
    bags[1]["row"] += tf.size(first["item_id"])
    return {
        "item_id": tf.concat([first["item_id"], second["item_id"]], 0),
        "item_features": {key: tf.concat([bag[key] for bag in bags], 0) for key in bags[0]},
    }
