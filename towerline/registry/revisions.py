"""Rewriting a version, which only the erasure of users does.

No stored file is changed. The new files go to a subfolder of their own, and a compare-and-swap of
the manifest makes them the version's. So it is whole at every moment, whoever else rewrites it.
"""

import re
import secrets
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.errors import TowerlineError
from towerline.registry.checksums import checksum, files_under
from towerline.registry.documents import MANIFEST, Version
from towerline.registry.versions import Registry, manifest_key
from towerline.storage.locations import parallel_map

_FOLDER = re.compile(r"revision-(\d+)-\w+")

Edit = Callable[[Path, Path], object]
"""Reads the first folder, and writes each file that changes to the second, under the same name."""


def rewrite(registry: Registry, version_id: str, edit: Edit) -> None:
    """The files that were replaced stay until `drop_old_revisions`."""
    storage, key = registry.storage, manifest_key(version_id)
    while stored := storage.read(key):
        old = Version.parse(stored.content, storage.uri(key))
        folder = f"revision-{old.revision + 1}-{secrets.token_hex(4)}"
        try:
            if (new := _stage(registry, version_id, old, folder, edit)) is None:
                return
        except TowerlineError, OSError:
            storage.delete_folder(f"versions/{version_id}/{folder}")
            if storage.read(key) == stored:
                raise
            continue
        if storage.compare_and_swap(key, new.encode(), stored.tag):
            return
        # If a write's response is lost, the client's retry looks like a conflict.
        if (now := storage.read(key)) and now.content == new.encode():
            return
        storage.delete_folder(f"versions/{version_id}/{folder}")


def old_revisions(registry: Registry, version: Version) -> list[str]:
    """The keys of the files and folders that a rewritten version no longer lists."""
    if not version.revision:
        return []
    start = f"versions/{version.id}/"
    names = {key.removeprefix(start).split("/")[0] for key in registry.storage.keys(start)}
    names.update(registry.storage.folders(start.rstrip("/")))  # On a disk, some may be empty.
    return [
        start + name
        for name in sorted(names - {MANIFEST, version.folder})
        # A later revision, or the draft of a manifest, may be another process's work in hand.
        if not name.startswith(".")
        and not ((match := _FOLDER.fullmatch(name)) and int(match[1]) > version.revision)
    ]


def drop_old_revisions(registry: Registry, version: Version) -> None:
    for key in old_revisions(registry, version):
        registry.storage.delete_folder(key)
        registry.storage.delete(key)


def _stage(
    registry: Registry, version_id: str, old: Version, folder: str, edit: Edit
) -> Version | None:
    with TemporaryDirectory(prefix="towerline-") as scratch:
        source, changes = registry.fetch(version_id, into=Path(scratch)), Path(scratch, ".changes")
        changes.mkdir()
        edit(source, changes)
        if not (changed := dict(files_under({p.name: p for p in changes.iterdir()}))):
            return None
        files = old.files | {name: checksum(file) for name, file in changed.items()}

        def upload(name: str) -> None:
            key = f"versions/{version_id}/{folder}/{name}"
            registry.storage.upload(changed.get(name, source / name), key)

        parallel_map(upload, files)
    return Version(
        id=old.id,
        created=old.created,
        lineage=old.lineage,
        files=files,
        revision=old.revision + 1,
        folder=folder,
    )
