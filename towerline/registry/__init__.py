"""Immutable model versions, and the live pointer."""

from towerline.registry.documents import Lineage, Version
from towerline.registry.resolving import VersionCopy, find_version, locate_model, resolve_model
from towerline.registry.versions import Registry, new_id

__all__ = [
    "Lineage",
    "Registry",
    "Version",
    "VersionCopy",
    "find_version",
    "locate_model",
    "new_id",
    "resolve_model",
]
