"""Trained towers, run in LiteRT without TensorFlow."""

from towerline.runtime.model import RuntimeModel

__all__ = ["RuntimeModel"]
