"""A TFRS BruteForce SavedModel behind Towerline's server, in place of the Retriever.

    python -m benchmarks.http_tfrs MODEL_FOLDER PORT

It holds the same vectors: a lookup of the user's, and all items'. It excludes no seen items.
"""

import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from towerline import Retriever
from towerline.retrieval import Query, Recommendations
from towerline.serving import Server
from towerline.serving.live import Loaded

K = 10


class BruteForce:
    def __init__(self, model: Retriever, folder: str) -> None:
        import tensorflow as tf
        import tensorflow_recommenders as tfrs

        lookup = tf.keras.layers.StringLookup(vocabulary=model.user_ids.tolist())
        table = tf.keras.layers.Embedding(lookup.vocabulary_size(), model.user_vectors.shape[1])
        index = tfrs.layers.factorized_top_k.BruteForce(tf.keras.Sequential([lookup, table]), k=K)
        index.index(model.item_vectors, tf.constant(model.item_ids.tolist()))
        index(tf.constant(["builds the layers"]))
        table.embeddings[1:].assign(model.user_vectors)
        tf.saved_model.save(index, folder)
        self._saved, self._constant = tf.saved_model.load(folder), tf.constant
        # A concrete function is the quickest way to call a SavedModel from Python.
        self._call = tf.function(self._saved).get_concrete_function(
            tf.TensorSpec([None], tf.string)
        )

        self.answerer = self.rule_book = self

    def is_compiled(self, _: Any) -> bool:
        """Its requests are batched too."""
        return True

    def recommend(self, queries: Sequence[Query], *_: Any) -> list[Recommendations]:
        scores, items = self._call(self._constant([query.user for query in queries]))
        return [
            Recommendations([item.decode() for item in ids], values, True)
            for ids, values in zip(items.numpy(), scores.numpy().tolist(), strict=True)
        ]


def main(model: str, port: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        peer: Any = BruteForce(Retriever.load(model), folder)
        server = Server(model, port=int(port))
        server.model.load = lambda: setattr(server.model, "current", Loaded("tfrs", peer))  # type: ignore[method-assign]
        server.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
