"""The query tower as a SavedModel that needs no Towerline to run."""

from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from towerline.features import FeatureRows
from towerline.features.query_batches import GAP_BUCKETS
from towerline.model.two_towers import TwoTowerModel


def export_query_tower(model: TwoTowerModel, folder: Path) -> None:
    """docs/serving.md has the signature, which takes ids as text."""
    model.require_weights()
    tower = ExportedQueryTower(model, model.hyperparameters.architecture.query_length)
    tf.saved_model.save(tower, str(folder), {"serving_default": tower.serve})


class ExportedQueryTower(tf.Module):
    """Holds the vocabularies, and the features of known users and items. It reads no context."""

    def __init__(self, model: TwoTowerModel, length: int) -> None:
        super().__init__()
        extractor = model.extractor
        self.tower_weights = list(model.weights)
        self.users = _Lookup(extractor.user_ids_, extractor.user_features_)
        self.items = _Lookup(extractor.item_ids_, extractor.item_features_)
        timed = extractor.schema.clock == "time"
        context_width = extractor.encoders_["context"].vector_width()

        def serve(user_id: tf.Tensor, history: tf.Tensor, times: tf.Tensor) -> dict[str, tf.Tensor]:
            codes = self.items.codes.lookup(history)
            known = codes > 0
            # Known items move to the right, behind one more empty position for the start.
            order = tf.argsort(tf.cast(known, tf.int32), stable=True)
            codes, times = (
                tf.pad(tf.gather(each, order, batch_dims=1), [[0, 0], [1, 0]])
                for each in (codes, times)
            )
            gaps = _gaps(codes > 0, times if timed else None)[:, -length:]
            segment = tf.pad(codes[:, 1:] > 0, [[0, 0], [0, 1]], constant_values=True)[:, -length:]
            items, rows = tf.unique(tf.concat([[0], tf.reshape(codes[:, -length:], [-1])], 0))
            users = self.users.codes.lookup(user_id)
            no_rows = tf.zeros([0], tf.int32)
            blank = tf.zeros([tf.size(users), context_width])
            query = {
                "user_id": users,
                "user_features": self.users.bags(users),
                "context": {
                    "row": no_rows,
                    "token": no_rows,
                    "weight": tf.zeros([0]),
                    "vector": blank,
                },
                "history": {"item": tf.reshape(rows[1:], tf.shape(gaps)), "gap": gaps},
                "segment": tf.cast(segment, tf.int32),
            }
            candidate = {"item_id": items, "item_features": self.items.bags(items)}
            return {"vector": model.call({"query": query, "candidate": candidate})}

        signature = [
            tf.TensorSpec([None], tf.string, "user_id"),
            tf.TensorSpec([None, None], tf.string, "history"),
            tf.TensorSpec([None, None], tf.int64, "times"),
        ]
        self.serve = tf.function(serve, input_signature=signature, autograph=False)


class _Lookup(tf.Module):
    """Ids to codes from 1, and codes to their features. Code 0 is unknown and blank."""

    def __init__(self, ids: pd.Index, features: FeatureRows) -> None:
        super().__init__()
        pairs = tf.lookup.KeyValueTensorInitializer(
            tf.constant(ids.to_numpy(object), tf.string), tf.range(1, len(ids) + 1)
        )
        self.codes = tf.lookup.StaticHashTable(pairs, default_value=0)
        rows = vars(features.take(np.arange(-1, len(ids))))
        self.rows = {name: tf.Variable(array, trainable=False) for name, array in rows.items()}

    def bags(self, codes: tf.Tensor) -> dict[str, tf.Tensor]:
        offsets = self.rows["offsets"]
        entries = tf.ragged.range(tf.gather(offsets, codes), tf.gather(offsets, codes + 1))
        return {
            "row": entries.value_rowids(),
            "token": tf.gather(self.rows["tokens"], entries.values) + 1,
            "weight": tf.gather(self.rows["weights"], entries.values),
            "vector": tf.gather(self.rows["vectors"], codes),
        }


def _gaps(read: tf.Tensor, times: tf.Tensor | None) -> tf.Tensor:
    """The graph's form of `time_gaps`; a test holds them equal."""
    gaps = tf.cast(read, tf.int32)
    if times is None:
        return gaps
    seconds = tf.cast(tf.maximum(times - tf.roll(times, 1, axis=1), 0), tf.float64)
    powers = tf.cast(tf.math.log(1.5 + seconds) / np.log(2), tf.int32)
    return tf.where(read & tf.roll(read, 1, axis=1), tf.minimum(2 + powers, GAP_BUCKETS - 1), gaps)
