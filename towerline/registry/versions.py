"""Immutable model versions under a root, and the pointer that names the live one."""

import atexit
import logging
import secrets
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from towerline.errors import TowerlineError
from towerline.registry.checksums import checksum, files_of_part, files_under, verify
from towerline.registry.documents import MANIFEST, CorruptionError, Lineage, LivePointer, Version
from towerline.storage.base import LocalStorage
from towerline.storage.locations import local_file, open_storage, parallel_map

logger = logging.getLogger(__name__)

_POINTER = "live.json"
_ROLLBACK_DEPTH = 100


def new_id() -> str:
    """A name for a run or a version, which sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Registry:
    """The versions and run records under a local folder or a bucket prefix."""

    def __init__(self, root: str | Path) -> None:
        self.storage = open_storage(root)

    def live_id(self) -> str | None:
        pointer, _ = self._pointer()
        return pointer.version if pointer else None

    def live(self) -> Version | None:
        live_id = self.live_id()
        return self.version(live_id) if live_id else None

    def version(self, version_id: str) -> Version:
        version = self._manifest(version_id)
        if version is None:
            raise CorruptionError(
                f"{self.storage.uri()}: has no version '{version_id}'; see `towerline models list`"
            )
        return version

    def versions(self) -> list[Version]:
        """Every version with a readable manifest, oldest first. Corrupt ones are skipped."""

        def readable(version_id: str) -> Version | None:
            try:
                return self._manifest(version_id)
            except CorruptionError as error:
                logger.warning("%s", error)
                return None

        found = parallel_map(readable, self.storage.folders("versions"))
        return sorted(filter(None, found), key=lambda version: version.created)

    def unfinished(self) -> list[str]:
        """The folders of versions that have no manifest, other than any that has been live."""
        pointer, _ = self._pointer()
        once_live = {pointer.version, *pointer.previous} if pointer else set()
        names = [name for name in self.storage.folders("versions") if name not in once_live]
        manifests = parallel_map(
            lambda name: self.storage.read(f"versions/{name}/{MANIFEST}"), names
        )
        return [name for name, stored in zip(names, manifests, strict=True) if stored is None]

    def fetch(self, version_id: str, part: str = "", into: Path | None = None) -> Path:
        """A local, verified copy of a version, or of one `part` of it such as "serving".

        A local root is read in place. A bucket's files go under `into`, or else under a temporary
        folder that lasts as long as the process.
        """
        version, key = self.version(version_id), f"versions/{version_id}"
        files = files_of_part(version, part)
        if isinstance(self.storage, LocalStorage):
            folder = self.storage.folder / key
        else:
            folder = (into or _temporary_folder()) / version_id
            parallel_map(
                lambda n: self.storage.download(f"{key}/{n}", local_file(folder, n)), files
            )
        verify(folder, files, self.storage.uri(key))
        return folder / part

    def publish(self, version_id: str, parts: Mapping[str, Path], lineage: Lineage) -> bool:
        """Store files and folders as a version, and return whether it went live.

        It goes live unless the live version comes from a run that started later. Idempotent, so it
        is safe to retry after a crash.
        """
        self._store(version_id, parts, lineage)

        def unless_stale(pointer: LivePointer | None) -> LivePointer:
            if pointer and self.version(pointer.version).lineage.started > lineage.started:
                return pointer
            return _pointing_to(pointer, version_id)

        return self._update_pointer(unless_stale) == version_id

    def derive(self, parent_id: str, serving: Path, note: str) -> Version:
        """A copy of a version with another serving model. It goes live if its parent is."""
        parent = self.version(parent_id)
        kept = {name.split("/")[0] for name in parent.files} - {"serving"}
        parts = {part: self.fetch(parent_id, part) for part in kept} | {"serving": serving}
        lineage = parent.lineage.model_copy(update={"derived_from": parent_id, "note": note})
        version_id = new_id()
        self._store(version_id, parts, lineage)
        self._update_pointer(
            lambda old: _pointing_to(old, version_id) if old and old.version == parent_id else old
        )
        return self.version(version_id)

    def promote(self, version_id: str) -> None:
        """Make a version live, after verifying its checksums."""
        self.fetch(version_id)
        self._update_pointer(lambda pointer: _pointing_to(pointer, version_id))

    def rollback(self) -> str:
        """Make the latest intact, previously live version live again, and return its id."""

        def rolled_back(pointer: LivePointer | None) -> LivePointer:
            previous, damage = list(pointer.previous) if pointer else [], ""
            while previous:
                version_id = previous.pop()
                try:
                    self.fetch(version_id)
                except CorruptionError as error:
                    logger.warning("passing over version %s: %s", version_id, error)
                    damage = f" that is still whole ({error})"
                else:
                    return LivePointer(version=version_id, previous=previous)
            raise TowerlineError(f"{self.storage.uri()}: no earlier version has been live{damage}")

        return str(self._update_pointer(rolled_back))

    def run_ids(self) -> list[str]:
        return self.storage.folders("runs")

    def read_run(self, run_id: str, name: str = "record.json") -> bytes | None:
        stored = self.storage.read(f"runs/{run_id}/{name}")
        return stored.content if stored else None

    def write_run(self, run_id: str, name: str, content: bytes) -> None:
        self.storage.write(f"runs/{run_id}/{name}", content)

    def _store(self, version_id: str, parts: Mapping[str, Path], lineage: Lineage) -> None:
        if existing := self._manifest(version_id):
            if existing.lineage != lineage:
                raise TowerlineError(f"version {version_id} exists, and versions never change")
            return
        sources = dict(files_under(parts))
        folder = f"versions/{version_id}"
        try:
            parallel_map(
                lambda name: self.storage.upload(sources[name], f"{folder}/{name}"), sources
            )
        except TowerlineError, OSError:
            # On a full disk, a partial version would keep the run from recording why it failed.
            with suppress(TowerlineError, OSError):
                self.storage.delete_folder(folder)
            raise
        files = dict(zip(sources, parallel_map(checksum, sources.values()), strict=True))
        version = Version(id=version_id, created=datetime.now(UTC), lineage=lineage, files=files)
        self.storage.write(f"{folder}/{MANIFEST}", version.encode())

    def _manifest(self, version_id: str) -> Version | None:
        key = f"versions/{version_id}/{MANIFEST}"
        stored = self.storage.read(key)
        return Version.parse(stored.content, self.storage.uri(key)) if stored else None

    def _pointer(self) -> tuple[LivePointer | None, str | None]:
        stored = self.storage.read(_POINTER)
        if stored is None:
            return None, None
        return LivePointer.parse(stored.content, self.storage.uri(_POINTER)), stored.tag

    def _update_pointer(
        self, decide: Callable[[LivePointer | None], LivePointer | None]
    ) -> str | None:
        """Update the pointer by compare-and-swap, calling `decide` again after each conflict."""
        moved = None
        while True:
            pointer, tag = self._pointer()
            # If a write's response is lost, the client's retry looks like a conflict.
            if moved is None or pointer != moved:
                moved = decide(pointer)
            if moved is None:
                return None
            if moved == pointer or self.storage.compare_and_swap(_POINTER, moved.encode(), tag):
                return moved.version


def _pointing_to(pointer: LivePointer | None, version_id: str) -> LivePointer:
    if pointer and pointer.version == version_id:
        return pointer
    previous = [*pointer.previous, pointer.version] if pointer else []
    return LivePointer(version=version_id, previous=previous[-_ROLLBACK_DEPTH:])


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="towerline-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
