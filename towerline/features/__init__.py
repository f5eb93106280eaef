"""From validated tables to the codes, features and histories that the towers read."""

from towerline.features.histories import Histories, Queries
from towerline.features.inputs import check_towers_have_input
from towerline.features.rows import FeatureRows
from towerline.lazy import lazy_names

__all__ = ["FeatureRows", "Histories", "Queries", "check_towers_have_input"]

# These import scikit-learn, which most requests do not need.
_HOMES = {"FeatureExtractor": "extractor", "TfDatasetGenerator": "batching.dataset"}
__getattr__ = lazy_names(__name__, _HOMES)
