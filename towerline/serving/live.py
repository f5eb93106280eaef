"""The model being served, which follows a root's live pointer and its items' updates."""

import logging
import threading
import time
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from pydantic import BaseModel

from towerline.errors import TowerlineError
from towerline.index.stored_vectors import sharing_vectors
from towerline.registry import Registry, find_version, resolve_model
from towerline.registry.item_updates import ItemUpdates
from towerline.retrieval import Retriever
from towerline.serving.monitor import Monitor
from towerline.serving.scratch import Lease
from towerline.storage.base import LocalStorage

logger = logging.getLogger(__name__)

_SECONDS_BEFORE_RETRY = 60
_UNVERSIONED = "unversioned"


@dataclass(frozen=True)
class Loaded:
    """A request takes one of these and keeps it, so a switch never happens under it."""

    version: str
    retriever: Retriever
    data_time: float | None = None
    """The epoch second of the newest event. Without timestamps, that when the log was read."""
    files: Lease | None = None
    """Keeps a bucket's files until every worker has dropped this version."""
    read_at: datetime | None = None
    """When its run read the data."""
    stamp: bytes | None = None
    """That of the item updates which it has."""
    revision: int = 0
    """Rises when users are erased from the version."""


class _Fetched(BaseModel):
    """What the first worker to fetch a version tells the others."""

    folder: Path
    read_at: datetime | None = None


class LiveModel:
    """Each worker has one. They share a version's files through the server's folder, `scratch`."""

    def __init__(
        self,
        location: str,
        monitor: Monitor,
        scratch: Path,
        shared: bool,
        lists: dict[str, Any] | None,
    ) -> None:
        self._location, self._monitor, self._lists = location, monitor, lists
        self._versions, self._shared = scratch / "versions", shared
        self._source, self._pinned = find_version(location)
        self._root = self._source if isinstance(self._source, Registry) else None
        self._retry_at: dict[str, float] = {}
        self.current: Loaded | None = None

    def load(self) -> None:
        """Load the live version, or else what other workers serve. With neither, it raises."""
        try:
            self._switch(self._pinned or self._live_id() or _UNVERSIONED)
        except Exception as error:
            if not (served := self._monitor.versions()):
                raise
            self._switch(served[-1])
            self._report(error)

    def follow(self, stop: threading.Event, interval: float) -> None:
        """Switch to each version that goes live, once it has been checked and has answered."""
        # All workers look at the same moments, so that they switch together.
        while self._root and not stop.wait(interval - time.monotonic() % interval):
            assert self.current
            version = None
            try:
                self.current = self._with_updates(self.current)
            except Exception as error:  # Whatever went wrong, the old model must go on serving.
                self._report(error)
            try:
                version = self._pinned or self._live_id()
                if not version or self._is_current(version):
                    continue
                if time.monotonic() >= self._retry_at.get(version, 0):
                    self._switch(version)
            except Exception as error:
                if version:
                    self._retry_at = {version: time.monotonic() + _SECONDS_BEFORE_RETRY}
                self._report(error)

    def _live_id(self) -> str | None:
        return self._root.live_id() if self._root else None

    def _is_current(self, version: str) -> bool:
        assert self.current
        return version == self.current.version and self._revision(version) == self.current.revision

    def _revision(self, version: str) -> int:
        return self._root.revision(version) if self._root and version != _UNVERSIONED else 0

    def _switch(self, version: str) -> None:
        revision = self._revision(version)
        suffix = f"+{revision}" if revision else ""
        files = Lease(self._versions / f"v-{quote(version, safe='')}{suffix}")
        fetched = self._fetch_once(version, files.folder)
        with sharing_vectors(files.folder if self._shared else None):
            retriever = Retriever.load(fetched.folder)
        if self._lists is not None:
            retriever = retriever.with_lists(self._lists)
        retriever.warm_up()
        read_at = fetched.read_at.timestamp() if fetched.read_at else None
        data_time = retriever.ranker.now if retriever.schema.timestamp else read_at
        loaded = Loaded(version, retriever, data_time, files, fetched.read_at, revision=revision)
        self.current = self._with_updates(loaded)
        self._monitor.serving(version, data_time)
        logger.info("serving %s", version)

    def _with_updates(self, loaded: Loaded) -> Loaded:
        if not (self._root and loaded.read_at):
            return loaded
        updates, retriever = ItemUpdates(self._root.storage), loaded.retriever
        if (stamp := updates.stamp()) == loaded.stamp:
            return loaded
        if changes := updates.since(loaded.read_at):
            retriever = retriever.with_changes(changes)
            retriever.warm_up()
            logger.info("items of %s updated", loaded.version)
        return replace(loaded, retriever=retriever, stamp=stamp)

    def _fetch_once(self, version: str, into: Path) -> _Fetched:
        """One worker downloads and verifies the version, while the others wait."""
        if version == _UNVERSIONED:
            return _Fetched(folder=resolve_model(self._location))
        notes = LocalStorage(into)
        with FileLock(into / "fetching.lock"):
            if stored := notes.read("fetched.json"):
                return _Fetched.model_validate_json(stored.content)
            read_at = self._source.version(version).lineage.started
            fetched = _Fetched(folder=self._source.fetch(version, "serving", into), read_at=read_at)
            notes.write("fetched.json", fetched.model_dump_json().encode())
            return fetched

    def _report(self, error: Exception) -> None:
        assert self.current
        self._monitor.failed_loads.inc()
        unexpected = not isinstance(error, TowerlineError)
        logger.error("still serving %s: %s", self.current.version, error, exc_info=unexpected)
