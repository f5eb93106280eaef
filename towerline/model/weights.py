"""The towers' weights by name: saved without pickle, and carried over to a new vocabulary."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
import tf_keras as keras

from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.features.cooccurrence import spectral_vectors
from towerline.model.layers import EMBEDDING_SCALE, Layer
from towerline.model.two_towers import TwoTowerModel

# A rare item gets too few updates to outgrow its random initialisation, so that is small.
NOISE_SCALE = 0.02
# An item without events keeps a row of zeros in these, which is not stored.
_ITEM_TABLES, _FILLED = {"candidate.ids.rows", "query.input_offsets.rows"}, ":filled"
ITEM_TOKENS = "candidate.features.tokens.rows"
"""Stored once, with the converted towers."""
_NAMES_IN_FORMAT_1 = {"query.had.rows": "query.input_offsets.rows"}


def named_weights(model: TwoTowerModel) -> dict[str, tf.Variable]:
    """Names such as `query.history.attention.0.mix.kernel` are part of the stored format."""
    return {
        "log_temperature": model.log_temperature,
        **dict(_walk("query", model.query_tower)),
        **dict(_walk("candidate", model.candidate_tower)),
    }


def _walk(name: str, value: Any) -> Iterator[tuple[str, tf.Variable]]:
    if isinstance(value, tf.Variable):
        yield name, value
    elif isinstance(value, Layer | Mapping):
        for key, child in (vars(value) if isinstance(value, Layer) else value).items():
            if not key.startswith("_"):
                yield from _walk(f"{name}.{key}", child)
    elif isinstance(value, keras.layers.Layer | list | tuple):
        for place, child in enumerate(getattr(value, "weights", ()) if callable(value) else value):
            yield from _walk(f"{name}.{place}", child)


def save_weights(model: TwoTowerModel, file: Path) -> None:
    named = named_weights(model)
    if others := {id(each) for each in model.trainable_weights} - set(map(id, named.values())):
        raise TowerlineError(
            f"{len(others)} weights would not be saved: keep each added layer in a tower, under a "
            "name that does not start with an underscore"
        )
    arrays = {name: weight.numpy() for name, weight in named.items()}
    arrays.pop(ITEM_TOKENS, None)
    for name in _ITEM_TABLES & arrays.keys():
        arrays[name + _FILLED] = filled = arrays[name].any(axis=1)
        arrays[name] = arrays[name][filled]
    np.savez(file, users_with_ids=model.users_with_ids, allow_pickle=False, **arrays)


def assign_weights(model: TwoTowerModel, saved: Mapping[str, np.ndarray]) -> None:
    stored = (key for key in saved if key != "users_with_ids" and not key.endswith(_FILLED))
    keys = {_NAMES_IN_FORMAT_1.get(key, key): key for key in stored}
    named = named_weights(model)
    if differing := sorted(keys.keys() ^ named.keys()):
        raise TowerlineError(
            f"the saved model and {type(model).__name__} differ in the weight '{differing[0]}': "
            "load it with the class that trained it"
        )
    for name, weight in named.items():
        values = saved[keys[name]]
        if name + _FILLED in saved:
            values, rows = np.zeros(weight.shape, np.float32), values
            values[saved[name + _FILLED]] = rows
        weight.assign(values)


def trained_items(model: TwoTowerModel) -> np.ndarray:
    """bool[items]: those with weights of their own. The others are known by their features."""
    tables = [weight for name, weight in named_weights(model).items() if name in _ITEM_TABLES]
    found = np.full(len(model.extractor.item_ids_), model.candidate_tower.features is None)
    return np.any([found, *(table.numpy()[1:].any(axis=1) for table in tables)], axis=0)


def warm_start(old: TwoTowerModel, new: TwoTowerModel) -> None:
    """Warm start: copy every weight that still fits. Rows of tables follow their id or token."""
    old_weights, old_rows, new_rows = named_weights(old), _row_names(old), _row_names(new)
    for name, weight in named_weights(new).items():
        if name not in old_weights or not weight.dtype.is_floating:
            continue
        source = old_weights[name].numpy()
        if name in new_rows:
            values, origins = weight.numpy(), old_rows[name].get_indexer(new_rows[name])
            values[1:][origins >= 0] = source[1:][origins[origins >= 0]]
            weight.assign(values)
        elif source.shape == weight.shape:
            weight.assign(source)


def _row_names(model: TwoTowerModel) -> dict[str, pd.Index]:
    extractor = model.extractor
    return {
        "query.ids.rows": extractor.user_ids_[model.users_with_ids],
        "query.input_offsets.rows": extractor.item_ids_,
        "query.features.tokens.rows": extractor.encoders_["user"].token_names(),
        "query.context.tokens.rows": extractor.encoders_["context"].token_names(),
        "candidate.ids.rows": extractor.item_ids_,
        "candidate.features.tokens.rows": extractor.encoders_["item"].token_names(),
    }


def initialise_item_ids(
    table: tf.Variable, histories: Histories, seed: int, spectral: bool
) -> None:
    """Initialise the id embeddings of items that now have events. The others stay zero."""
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
