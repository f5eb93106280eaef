"""Immutable model versions under a root, and the pointer that names the live one."""

import logging
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from towerline.errors import TowerlineError
from towerline.registry.checksums import checksum, files_under
from towerline.registry.documents import MANIFEST, CorruptionError, Lineage, LivePointer, Version
from towerline.registry.fetching import fetch_files
from towerline.registry.pointer import pointing_to, read_pointer, update_pointer
from towerline.storage.locations import open_storage, parallel_map

logger = logging.getLogger(__name__)


def new_id() -> str:
    """A name for a run or a version, which sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def manifest_key(version_id: str) -> str:
    return f"versions/{version_id}/{MANIFEST}"


class Registry:
    """The versions and run records under a local folder or a bucket prefix."""

    def __init__(self, root: str | Path, s3_endpoint: str | None = None) -> None:
        self.storage = open_storage(root, s3_endpoint)
        self._fetched_revisions: dict[str, int] = {}

    def live_id(self) -> str | None:
        pointer, _ = read_pointer(self.storage)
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

    def revision(self, version_id: str) -> int:
        """Rises when users are erased from a version. Whoever holds it should then load it anew."""
        return self.version(version_id).revision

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
        pointer, _ = read_pointer(self.storage)
        once_live = {pointer.version, *pointer.previous} if pointer else set()
        names = [name for name in self.storage.folders("versions") if name not in once_live]
        manifests = parallel_map(self.storage.read, map(manifest_key, names))
        return [name for name, stored in zip(names, manifests, strict=True) if stored is None]

    def fetch(self, version_id: str, part: str = "", into: Path | None = None) -> Path:
        """A local, verified copy of a version, or of one `part` of it such as "serving".

        A local root is read in place. A bucket's files go under `into`, or else under a temporary
        folder that lasts as long as the process.
        """
        while True:
            version = self.version(version_id)
            try:
                folder = fetch_files(self.storage, f"versions/{version_id}", version, part, into)
            except TowerlineError, OSError:
                if self.revision(version_id) == version.revision:
                    raise
            else:
                self._fetched_revisions[version_id] = version.revision
                return folder

    def publish(
        self,
        version_id: str,
        parts: Mapping[str, Path],
        lineage: Lineage,
        before_going_live: Callable[[], object] = lambda: None,
    ) -> bool:
        """Store files and folders as a version, and return whether it went live.

        It goes live unless the live version comes from a run that started later. Idempotent, so it
        is safe to retry after a crash.
        """
        self._store(version_id, parts, lineage)
        before_going_live()

        def unless_stale(pointer: LivePointer | None) -> LivePointer:
            if pointer and self.version(pointer.version).lineage.started > lineage.started:
                return pointer
            return self._promoted(pointer, version_id)

        return update_pointer(self.storage, unless_stale) == version_id

    def derive(self, parent_id: str, serving: Path, note: str) -> Version:
        """A copy of a version with another serving model. It goes live if its parent is."""
        parent = self.version(parent_id)
        source_revision = self._fetched_revisions.get(parent_id, parent.revision)
        kept = {name.split("/")[0] for name in parent.files} - {"serving"}
        parts = {part: self.fetch(parent_id, part) for part in kept} | {"serving": serving}
        lineage = parent.lineage.model_copy(update={"derived_from": parent_id, "note": note})
        version_id = new_id()
        self._store(version_id, parts, lineage)
        # An erasure that reaches the parent after this check finds the copy too.
        if (now := self._manifest(parent_id)) is None or now.revision != source_revision:
            self.delete(version_id)
            raise TowerlineError(
                f"version {parent_id} was pruned, or had users erased, meanwhile; try again"
            )

        def in_place_of_parent(pointer: LivePointer | None) -> LivePointer | None:
            is_live = pointer and pointer.version == parent_id
            return self._promoted(pointer, version_id) if is_live else pointer

        update_pointer(self.storage, in_place_of_parent)
        return self.version(version_id)

    def delete(self, version_id: str) -> None:
        """The manifest goes first, so an interruption leaves what reads as an unfinished upload."""
        self.storage.delete(manifest_key(version_id))
        self.storage.delete_folder(f"versions/{version_id}")

    def promote(self, version_id: str) -> None:
        """Make a version live, after verifying its checksums."""
        self.fetch(version_id)
        update_pointer(self.storage, lambda pointer: self._promoted(pointer, version_id))

    def rollback(self) -> str:
        """Make the latest intact, previously live version live again, and return its id."""

        def rolled_back(pointer: LivePointer | None) -> LivePointer:
            previous, damage = list(pointer.previous) if pointer else [], ""
            while pointer and previous:
                version_id = previous.pop()
                try:
                    self.fetch(version_id)
                except CorruptionError as error:
                    logger.warning("passing over version %s: %s", version_id, error)
                    damage = f" that is still whole ({error})"
                else:
                    return pointer.model_copy(update={"version": version_id, "previous": previous})
            if not damage and any(self.storage.keys("pruned/")):
                damage = " that has not been pruned"
            raise TowerlineError(f"{self.storage.uri()}: no earlier version has been live{damage}")

        return str(update_pointer(self.storage, rolled_back))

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
        self.storage.write(manifest_key(version_id), version.encode())

    def _manifest(self, version_id: str) -> Version | None:
        key = manifest_key(version_id)
        stored = self.storage.read(key)
        return Version.parse(stored.content, self.storage.uri(key)) if stored else None

    def _promoted(self, pointer: LivePointer | None, version_id: str) -> LivePointer:
        """Looks for the version after the pointer was read, so that no prune can come between."""
        if pointer and version_id in pointer.pruning:
            raise TowerlineError(f"version {version_id} is being pruned")
        self.version(version_id)
        return pointing_to(pointer, version_id)
