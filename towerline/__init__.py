"""Two-tower retrieval, from an event log to a served model."""

import os

from towerline.lazy import lazy_names

# TensorFlow reads these when it is first imported, and TFRS works only with Keras 2.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Faster CPU kernels, and memory that is reused from step to step instead of mapped afresh.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

__version__ = "0.1.0"

# Exported lazily, so that commands which train nothing never import TensorFlow.
_HOMES = {
    "Schema": "schema",
    "Settings": "config",
    "TowerlineError": "errors",
    "ingest": "data",
    "FeatureExtractor": "features.extractor",
    "Recommender": "model",
    "Retriever": "retrieval",
    "train": "platforms.in_process",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)
