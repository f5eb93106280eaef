"""Two-tower retrieval, from an event log to a served model."""

import importlib
import os
from typing import Any

# TensorFlow reads these when it is first imported, and TFRS works only with Keras 2.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Faster CPU kernels, and memory that is reused from step to step instead of mapped afresh.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

__version__ = "0.1.0"

# Exported lazily, so that commands which train nothing never import TensorFlow.
_HOMES = {
    "Schema": "towerline.schema",
    "Settings": "towerline.config",
    "TowerlineError": "towerline.errors",
    "ingest": "towerline.data",
    "FeatureExtractor": "towerline.features",
    "Recommender": "towerline.model",
    "Retriever": "towerline.retrieval",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'towerline' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
