"""The model being served, which follows a root's live pointer."""

import logging
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from towerline.errors import TowerlineError
from towerline.registry import locate_model, resolve_model
from towerline.retrieval import Retriever
from towerline.serving.monitor import Monitor

logger = logging.getLogger(__name__)

_SECONDS_BEFORE_RETRY = 60


@dataclass(frozen=True)
class Loaded:
    """A request takes one of these and keeps it, so a switch never happens under it."""

    version: str
    retriever: Retriever
    download: tempfile.TemporaryDirectory | None = None
    """Holds a bucket's files, and removes them once this object is dropped."""


class LiveModel:
    def __init__(self, location: str, monitor: Monitor) -> None:
        self._location, self._monitor = location, monitor
        self._registry, self._pinned = locate_model(location)
        self._retry_at: dict[str, float] = {}
        self.current: Loaded | None = None

    def load(self) -> None:
        """Load the first model. With none to fall back on, a failure is raised."""
        if version := self._pinned or self._registry.live_id():
            self._switch(self._fetched(version))
        else:
            self._switch(Loaded("unversioned", Retriever.load(resolve_model(self._location))))

    def follow(self, stop: threading.Event, interval: float) -> None:
        """Switch to each version that goes live, once it has been checked and has answered."""
        while not self._pinned and not stop.wait(interval):
            assert self.current
            version = None
            try:
                version = self._registry.live_id()
                if version in (None, self.current.version):
                    continue
                if version and time.monotonic() >= self._retry_at.get(version, 0):
                    self._switch(self._fetched(version))
            except Exception as error:  # Whatever went wrong, the old model must go on serving.
                if version:
                    self._retry_at = {version: time.monotonic() + _SECONDS_BEFORE_RETRY}
                self._monitor.failed_loads.inc()
                unexpected = not isinstance(error, TowerlineError)
                logger.error(
                    "still serving %s: %s", self.current.version, error, exc_info=unexpected
                )

    def _fetched(self, version: str) -> Loaded:
        download = tempfile.TemporaryDirectory(prefix="towerline-")
        folder = self._registry.fetch(version, "serving", Path(download.name))
        return Loaded(version, Retriever.load(folder), download)

    def _switch(self, loaded: Loaded) -> None:
        loaded.retriever.warm_up()
        self.current = loaded
        self._monitor.model.info({"version": loaded.version})
        logger.info("serving %s", loaded.version)
