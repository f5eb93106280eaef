"""Loads TensorFlow, before any other module of this package does."""

import os
from contextlib import suppress

from joblib import cpu_count

from towerline.errors import TowerlineError
from towerline.native import quiet_stderr


def load_tensorflow() -> None:
    with quiet_stderr():
        import tensorflow as tf

        keras_2 = tf.keras.layers.Layer.__module__.startswith("tf_keras")
    if not keras_2:
        raise TowerlineError(
            "TensorFlow was loaded with Keras 3, and TensorFlow Recommenders needs Keras 2: "
            "import towerline before tensorflow, or set TF_USE_LEGACY_KERAS=1"
        )
    # A step is many small operations: running them side by side beats splitting each one.
    threads = tf.config.threading
    if not (threads.get_intra_op_parallelism_threads() or "TF_NUM_INTRAOP_THREADS" in os.environ):
        with suppress(RuntimeError):  # TensorFlow is running already
            threads.set_intra_op_parallelism_threads(max(1, cpu_count() // 2))
