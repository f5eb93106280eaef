"""The two towers and their training. Only training and export import this package."""

from towerline.model.startup import load_tensorflow

load_tensorflow()

from towerline.model.devices import require_gpu
from towerline.model.recommender import Recommender
from towerline.model.towers import CandidateTower, QueryTower
from towerline.model.training.checkpoint import Checkpoint

__all__ = ["CandidateTower", "Checkpoint", "QueryTower", "Recommender", "require_gpu"]
