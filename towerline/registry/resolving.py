"""What `--model` may name: a root, a version's folder or a copy of it, or a saved model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from towerline.errors import TowerlineError
from towerline.registry.documents import MANIFEST, Version
from towerline.registry.fetching import fetch_files
from towerline.registry.versions import Registry
from towerline.storage.base import Storage
from towerline.storage.locations import is_remote, open_storage

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class VersionCopy:
    """A version outside any root, such as the copy that Vertex AI or KServe hands to a container.

    It is read as a `Registry` is.
    """

    storage: Storage
    manifest: Version

    def version(self, version_id: str) -> Version:
        return self.manifest

    def fetch(self, version_id: str, part: str = "", into: Path | None = None) -> Path:
        return fetch_files(self.storage, "", self.manifest, part, into)


def locate_model(location: str | Path) -> tuple[Registry, str | None]:
    """The registry that `location` is or lies in, and the version's id if it names one."""
    storage = open_storage(location)
    root, versions, version_id = storage.uri().rstrip("/").rpartition("/versions/")
    if versions and "/" not in version_id and storage.read(MANIFEST):
        return Registry(root), version_id
    return Registry(location), None


def find_version(location: str | Path) -> tuple[Registry | VersionCopy, str | None]:
    """`locate_model`, which also knows a version by its manifest alone, wherever it lies."""
    registry, version_id = locate_model(location)
    storage = registry.storage
    if version_id or registry.live_id() or not (stored := storage.read(MANIFEST)):
        return registry, version_id
    manifest = Version.parse(stored.content, storage.uri(MANIFEST))
    return VersionCopy(storage, manifest), manifest.id


def resolve_model(location: str | Path) -> Path:
    """A local, verified serving model: that of a root's live version, or of a version's folder."""
    return resolve_with_updates(location)[0]


def resolve_with_updates(location: str | Path) -> tuple[Path, list[pa.Table]]:
    """The same, and the changes to its items since its run began."""
    from towerline.registry.item_updates import ItemUpdates

    source, version_id = find_version(location)
    if isinstance(source, VersionCopy):
        return source.fetch(source.manifest.id, "serving"), []
    if version_id := version_id or source.live_id():
        changes = ItemUpdates(source.storage).since(source.version(version_id).lineage.started)
        return source.fetch(version_id, "serving"), changes
    folder = Path(source.storage.uri())
    if is_remote(location) or not folder.is_dir() or source.run_ids():
        raise TowerlineError(f"{location}: has no live model; `towerline run --root` makes one")
    return folder, []
