"""Converts trained towers for `towerline.runtime`, with TensorFlow's own LiteRT converter."""

import logging
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from towerline.errors import TowerlineError
from towerline.model.layers import Noise
from towerline.model.two_towers import TwoTowerModel
from towerline.model.weights import trained_items
from towerline.native import quiet_stderr
from towerline.runtime.litert import LiteFunction
from towerline.runtime.towers import Towers, TowersInfo, finite


def convert(model: TwoTowerModel, refreshed_on: str | None) -> Towers:
    query, candidate = model.query_tower, model.candidate_tower
    shape = model.hyperparameters.architecture

    def query_vectors(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return query(inputs, Noise(), training=False)

    def new_item_vectors(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        features = inputs["item_features"]
        no_id = [tf.zeros_like(features)] if candidate.ids else []
        return candidate([*no_id, features], Noise(), training=False)

    functions = {"query": _converted(query_vectors, query.input_specs())}
    if candidate.features:
        specs = {"item_features": tf.TensorSpec([None, shape.dim])}
        functions["candidate"] = _converted(new_item_vectors, specs)
    info = TowersInfo(
        dim=shape.dim,
        history_length=shape.query_length,
        clock=model.extractor.schema.clock,
        temperature=model.temperature,
        refreshed_on=refreshed_on,
    )
    return Towers(info, _tables(model), functions, model.extractor.item_features_)


def _tables(model: TwoTowerModel) -> dict[str, np.ndarray]:
    query, (item_vectors, item_inputs) = model.query_tower, model.item_tables()
    trained = trained_items(model)
    rows = np.where(trained, np.cumsum(trained) - 1, -1).astype(np.int32)
    # The index keeps no more than half precision either.
    halves = finite(item_vectors, "item")[trained].astype(np.float16)
    tables = {"item_rows": rows, "item_vectors": halves}
    if query.history:
        tables["history"] = item_inputs[trained]
    if query.ids:
        tables["user_id"], tables["user_id_rows"] = query.ids.rows.numpy(), query.id_rows.numpy()
        tables["user_id"][0] = 0
    layers = {
        "user_features": query.features,
        "context": query.context,
        "item_features": model.candidate_tower.features,
    }
    for name, layer in layers.items():
        if layer:
            tables[f"{name}_tokens"] = layer.tokens.rows.numpy()
            tables[f"{name}_projection"] = layer.vectors.numpy()
    return tables


def _converted(
    function: Callable[[dict[str, tf.Tensor]], tf.Tensor], specs: Mapping[str, tf.TensorSpec]
) -> LiteFunction:
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    concrete = tf.function(function, autograph=False).get_concrete_function(named)
    # The converter warns through absl that it would prefer a trackable object.
    absl = logging.getLogger("absl")
    was_disabled, absl.disabled = absl.disabled, True
    try:
        with quiet_stderr():
            # Without one, only the weights that the function reads are frozen.
            return LiteFunction(
                tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()
            )
    except Exception as error:  # The converter's own error class is not public.
        cause = " ".join(str(error).split())[-500:]
        raise TowerlineError(f"a tower could not be converted to LiteRT: {cause}") from error
    finally:
        absl.disabled = was_disabled
