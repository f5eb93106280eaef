"""From checked tables to the codes, histories and batches that the model reads."""

from typing import TYPE_CHECKING

from towerline.features.histories import Histories, Queries
from towerline.features.inputs import check_towers_have_input
from towerline.features.rows import FeatureRows
from towerline.lazy import lazy_names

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
__getattr__ = lazy_names(__name__, _HOMES)
