"""What `--model` may name: a root, a version's folder, or a model saved from Python."""

from pathlib import Path

from towerline.errors import TowerlineError
from towerline.registry.checksums import files_of_part, verify
from towerline.registry.documents import MANIFEST, Version
from towerline.registry.versions import Registry
from towerline.storage.locations import is_remote, open_storage


def locate_model(location: str | Path) -> tuple[Registry, str | None]:
    """The registry that `location` is or lies in, and the version's id if it names one."""
    storage = open_storage(location)
    root, versions, version_id = storage.uri().rpartition("/versions/")
    if versions and storage.read(MANIFEST):
        return Registry(root), version_id
    return Registry(location), None


def resolve_model(location: str | Path) -> Path:
    """A local, verified serving model: that of a root's live version, or of a version's folder."""
    registry, version_id = locate_model(location)
    if version_id := version_id or registry.live_id():
        return registry.fetch(version_id, "serving")
    folder = Path(registry.storage.uri())
    if is_remote(location) or not folder.is_dir() or registry.run_ids():
        raise TowerlineError(f"{location}: has no live model; `towerline run --root` makes one")
    manifest = registry.storage.read(MANIFEST)
    if manifest is None:
        return folder
    copied = Version.parse(manifest.content, registry.storage.uri(MANIFEST))
    verify(folder, files_of_part(copied, "serving"), str(folder))
    return folder / "serving"
