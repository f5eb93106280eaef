"""The towers' weights by name: saved without pickle, and carried over to a new vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import tensorflow as tf

from towerline.features import Histories
from towerline.features.cooccurrence import spectral_vectors
from towerline.model.layers import EMBEDDING_SCALE, Part

if TYPE_CHECKING:
    from towerline.model.recommender import Recommender

# A rare item's few updates never wash out its random start, so that start is faint.
NOISE_SCALE = 0.02


def named_weights(recommender: "Recommender") -> dict[str, tf.Variable]:
    """Names such as `query.history.attention.0.mix.kernel` are part of the stored format."""
    return {
        "log_temperature": recommender.log_temperature,
        **dict(_walk("query", recommender.query_tower)),
        **dict(_walk("candidate", recommender.candidate_tower)),
    }


def _walk(name: str, value: Any) -> Iterator[tuple[str, tf.Variable]]:
    if isinstance(value, tf.Variable):
        yield name, value
    elif isinstance(value, Part | list):
        for key, child in vars(value).items() if isinstance(value, Part) else enumerate(value):
            if not str(key).startswith("_"):
                yield from _walk(f"{name}.{key}", child)


def save_weights(recommender: "Recommender", file: Path) -> None:
    arrays = {name: weight.numpy() for name, weight in named_weights(recommender).items()}
    np.savez(file, users_with_ids=recommender.users_with_ids, allow_pickle=False, **arrays)


def carry_over(old: "Recommender", new: "Recommender") -> None:
    """Copy every weight that still fits. Rows of tables follow their id or token."""
    old_weights, old_rows, new_rows = named_weights(old), _row_names(old), _row_names(new)
    for name, weight in named_weights(new).items():
        if name not in old_weights or not weight.trainable:
            continue
        source = old_weights[name].numpy()
        if name in new_rows:
            values, origins = weight.numpy(), old_rows[name].get_indexer(new_rows[name])
            values[1:][origins >= 0] = source[1:][origins[origins >= 0]]
            weight.assign(values)
        elif source.shape == weight.shape:
            weight.assign(source)


def _row_names(recommender: "Recommender") -> dict[str, pd.Index]:
    extractor = recommender.extractor
    return {
        "query.ids.rows": extractor.user_ids_[recommender.users_with_ids],
        "query.had.rows": extractor.item_ids_,
        "query.features.tokens.rows": extractor.encoders_["user"].token_names(),
        "query.context.tokens.rows": extractor.encoders_["context"].token_names(),
        "candidate.ids.rows": extractor.item_ids_,
        "candidate.features.tokens.rows": extractor.encoders_["item"].token_names(),
    }


def seed_item_ids(table: tf.Variable, histories: Histories, seed: int, spectral: bool) -> None:
    """Give a start to items that now have events. The rest are their features alone."""
    values = table.numpy()
    rows, (n_items, dim) = values[1:], values[1:].shape
    fresh = (histories.item_counts(n_items) > 0) & ~rows.any(axis=1)
    if spectral:
        start = spectral_vectors(histories, n_items, dim, seed)[fresh] * EMBEDDING_SCALE
    else:
        shape = int(fresh.sum()), dim
        start = np.random.default_rng([seed, 1]).standard_normal(shape, "f") * NOISE_SCALE
    rows[fresh] = start
    table.assign(values)
