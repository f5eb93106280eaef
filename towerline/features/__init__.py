"""From checked tables to the codes, histories and batches that the model reads."""

import importlib
from typing import TYPE_CHECKING, Any

from towerline.features.histories import Histories, Queries
from towerline.features.inputs import check_towers_have_input
from towerline.features.rows import FeatureRows

if TYPE_CHECKING:
    from towerline.features.dataset import TfDatasetGenerator
    from towerline.features.extractor import FeatureExtractor

__all__ = [
    "FeatureExtractor",
    "FeatureRows",
    "Histories",
    "Queries",
    "TfDatasetGenerator",
    "check_towers_have_input",
]

# Lists for known users need only histories, so scikit-learn is imported on demand.
_HOMES = {"FeatureExtractor": "extractor", "TfDatasetGenerator": "dataset"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
