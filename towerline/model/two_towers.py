"""The network: both towers, the temperature and the loss."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.features import FeatureRows, Queries, check_towers_have_input
from towerline.features.extractor import FeatureExtractor
from towerline.model import devices, loss
from towerline.model.hyperparameters import Hyperparameters
from towerline.model.inference import Inference
from towerline.model.layers import Noise
from towerline.model.ops import take_rows
from towerline.model.towers import CandidateTower, QueryTower

LOG_TEMPERATURE_RANGE = math.log(0.01), math.log(1.0)


class TwoTowerModel(tfrs.models.Model):
    """A query tower and a candidate tower whose L2-normalised outputs share one space."""

    query_tower_class: type[QueryTower] = QueryTower
    candidate_tower_class: type[CandidateTower] = CandidateTower

    def __init__(self, extractor: FeatureExtractor, settings: Settings | None = None) -> None:
        devices.strategy()  # nodes have to connect before TensorFlow runs its first operation
        super().__init__(autocast=False)
        self.extractor, self.settings = extractor, settings or Settings()
        check_towers_have_input(extractor.schema, self.settings)

    def build_towers(self, hyperparameters: Hyperparameters, users_with_ids: np.ndarray) -> None:
        """Make the towers, with initial weights."""
        self.hyperparameters, self.users_with_ids = hyperparameters, users_with_ids
        shape, encoders = hyperparameters.architecture, self.extractor.encoders_
        rng, n_items = np.random.default_rng(self.settings.seed), len(self.extractor.item_ids_)
        self.query_tower = self.query_tower_class(shape, users_with_ids, n_items, encoders, rng)
        self.candidate_tower = self.candidate_tower_class(shape, n_items, encoders["item"], rng)
        self.query_tower.build_keras_layers()
        self.candidate_tower.build_keras_layers()
        self.log_temperature = tf.Variable(np.log(hyperparameters.temperature), dtype=tf.float32)
        self.__dict__.pop("_inference", None)
        self.built = True

    @property
    def temperature(self) -> float:
        return float(np.exp(np.clip(self.log_temperature.numpy(), *LOG_TEMPERATURE_RANGE)))

    def call(self, batch: dict[str, Any]) -> tf.Tensor:
        """The query vectors of a batch."""
        embeddings = self.candidate_tower.embed(batch["candidate"], Noise(), tf.float32)
        return self._query_vectors(batch, embeddings, Noise())

    def compute_loss(self, inputs: dict[str, Any], training: bool = False) -> tf.Tensor:
        """The loss of one element of `make_dataset`, as Keras's `fit` and `evaluate` ask for it."""
        seed = tf.random.uniform([2], maxval=1 << 30, dtype=tf.int32) if training else None
        return self.loss_of(inputs, Noise(seed))[0]

    def loss_of(self, batch: dict[str, Any], noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and how many negatives outscore their positive on average."""
        history, candidate, negatives = (
            batch["query"]["history"],
            batch["candidate"],
            batch["negatives"],
        )
        training = self.settings.training
        mixed = training.mixed_precision
        dtype = (
            tf.bfloat16 if (devices.has_bfloat16_gpu() if mixed is None else mixed) else tf.float32
        )
        embeddings = self.candidate_tower.embed(_joined(candidate, negatives), noise, dtype)
        items = self.candidate_tower(embeddings, noise, training=noise.is_on)
        temperature = tf.exp(tf.clip_by_value(self.log_temperature, *LOG_TEMPERATURE_RANGE))
        users = self._query_vectors(batch, embeddings, noise)
        targets = tf.reshape(history["target"], [-1])
        positives, others = take_rows(items, targets), items[tf.size(candidate["item_id"]) :]
        masked = tf.reshape(history["masked"], [-1, history["masked"].shape[2]])
        ratio = training.hard_ratio if training.mine_hard_negatives else 1.0
        losses = loss.info_nce(
            users, positives, others, negatives["log_probability"], masked, temperature, ratio
        )
        # The count is only logged, so a sample of the queries is enough.
        above = loss.outscoring(users[:128], positives[:128], others, masked[:128])
        weight = tf.reshape(batch["weight"], [-1])
        return loss.weighted_mean(losses, weight), loss.weighted_mean(above, weight[:128])

    def encode_users(self, queries: Queries) -> np.ndarray:
        """[queries, dim]."""
        return self._inference.users(queries)

    def encode_items(self, features: FeatureRows | None = None) -> np.ndarray:
        """[items, dim], of the fitted catalogue, or of new items with these features."""
        return self._inference.items(features)[0]

    def item_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """[items, dim] twice: the candidate tower's outputs, and the query tower's inputs."""
        return self._inference.items(None)

    def require_weights(self) -> None:
        if not self.built:
            raise TowerlineError("this Recommender has no weights yet: call train or load first")

    def _query_vectors(
        self, batch: dict[str, Any], embeddings: list[tf.Tensor], noise: Noise
    ) -> tf.Tensor:
        inputs = self.query_tower.embed(batch["query"], batch["candidate"]["item_id"], embeddings)
        return self.query_tower(inputs, noise, training=noise.is_on)

    def _item_outputs(self, candidate: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        embeddings = self.candidate_tower.embed(candidate, Noise(), tf.float32)
        inputs = self.query_tower.embed_items(candidate["item_id"], embeddings)
        return self.candidate_tower(embeddings, Noise()), inputs

    @cached_property
    def _inference(self) -> Inference:
        self.require_weights()
        shape = self.hyperparameters.architecture
        return Inference(self.extractor, shape, self.call, self._item_outputs)


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Two sets of items as one, so that the tower runs, and its tables are updated, once."""
    bags = first["item_features"], dict(second["item_features"])
    bags[1]["row"] += tf.size(first["item_id"])
    return {
        "item_id": tf.concat([first["item_id"], second["item_id"]], 0),
        "item_features": {key: tf.concat([bag[key] for bag in bags], 0) for key in bags[0]},
    }
