"""Local, verified copies of a version's files."""

import atexit
import shutil
import tempfile
from pathlib import Path

from towerline.registry.checksums import files_of_part, verify
from towerline.registry.documents import Version
from towerline.storage.base import LocalStorage, Storage
from towerline.storage.locations import local_file, parallel_map


def fetch_files(
    storage: Storage, version_key: str, version: Version, part: str, into: Path | None
) -> Path:
    """`version_key` is the folder of the manifest within `storage`."""
    prefix = "".join(f"{name}/" for name in (version_key, version.folder) if name)
    files = files_of_part(version, part)
    if isinstance(storage, LocalStorage):
        folder = storage.folder / prefix
    else:
        folder = local_file(into or _temporary_folder(), version.id)
        parallel_map(lambda name: storage.download(prefix + name, local_file(folder, name)), files)
    verify(folder, files, storage.uri(prefix).rstrip("/"))
    return folder / part


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="towerline-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
