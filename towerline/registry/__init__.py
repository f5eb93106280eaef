"""Where models are kept: object storage, immutable versions and the live pointer."""

from towerline.registry.documents import Lineage, Version
from towerline.registry.locations import fetch_input, is_remote, open_storage
from towerline.registry.resolving import locate_model, resolve_model
from towerline.registry.storage import Storage
from towerline.registry.versions import Registry, new_id

__all__ = [
    "Lineage",
    "Registry",
    "Storage",
    "Version",
    "fetch_input",
    "is_remote",
    "locate_model",
    "new_id",
    "open_storage",
    "resolve_model",
]
