"""The two towers and their training. The only package that imports TensorFlow."""

import tensorflow as tf

from towerline.errors import TowerlineError

if not tf.keras.layers.Layer.__module__.startswith("tf_keras"):
    raise TowerlineError(
        "TensorFlow was loaded with Keras 3, and TensorFlow Recommenders needs Keras 2: "
        "import towerline before tensorflow, or set TF_USE_LEGACY_KERAS=1"
    )

from towerline.model.checkpoint import Checkpoint
from towerline.model.devices import is_chief, require_gpu
from towerline.model.recommender import Recommender

__all__ = ["Checkpoint", "Recommender", "is_chief", "require_gpu"]
