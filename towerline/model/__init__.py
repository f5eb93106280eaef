"""The two towers and their training. The only package that imports TensorFlow."""

from towerline.model.startup import load_tensorflow

load_tensorflow()

from towerline.model.checkpoint import Checkpoint
from towerline.model.devices import is_chief, require_gpu
from towerline.model.recommender import Recommender

__all__ = ["Checkpoint", "Recommender", "is_chief", "require_gpu"]
