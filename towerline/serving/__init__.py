"""Lists over HTTP."""

from towerline.serving.server import Server

__all__ = ["Server"]
