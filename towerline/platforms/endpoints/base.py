"""Shared by KServe and Vertex: the server's command, and waiting for a platform."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from towerline.config.deploy import DeploySettings
from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError, UnreachableError
from towerline.jobs.base import literal
from towerline.platforms.remote import MAX_FAILED_POLLS
from towerline.storage.base import AccessError
from towerline.storage.locations import open_storage

COMMAND = ("towerline", "serve")
PORT = 8080
OWNER_LABEL = "towerline_endpoint"
"""Holds the endpoint's name. Nothing without it is changed or deleted."""

POLL_SECONDS = 5


@dataclass(frozen=True)
class Deployed:
    url: str
    """Takes a batch of instances."""
    token_command: str | None
    """A shell command that prints a caller's bearer token."""


class Endpoint(ABC):
    """One endpoint, known by `platform.name`. Nothing is contacted until a call needs it."""

    root_schemes: tuple[str, ...]

    def __init__(
        self, platform: PlatformSettings, settings: DeploySettings, say: Callable[[str], None]
    ) -> None:
        self.platform, self.settings, self.say = platform, settings, say
        self.name, self.labels = platform.name, platform.labels | {OWNER_LABEL: platform.name}

    @abstractmethod
    def request(self) -> dict[str, Any]:
        """What `deploy` asks for, as JSON. It holds no secret."""

    @abstractmethod
    def deploy(self) -> Deployed:
        """Create or update the endpoint, and wait until it answers. Safe to repeat."""

    @abstractmethod
    def delete(self) -> bool:
        """Remove all that `deploy` made, and say whether there was anything."""

    @property
    def service_account(self) -> str | None:
        return self.settings.service_account or self.platform.service_account

    def arguments(self) -> list[str]:
        if not (root := self.platform.required("root")).startswith(self.root_schemes):
            schemes = " or ".join(self.root_schemes)
            raise TowerlineError(f"--root: '{root}' must be a bucket folder, under {schemes}")
        flags = {"model": root, "name": self.name, "host": "0.0.0.0", "port": PORT}
        flags["workers"] = self.settings.workers
        return [literal(f"--{flag}={value}") for flag, value in flags.items()]

    def check_root(self) -> None:
        """A server with no model ends at once, which a platform takes many minutes to report."""
        root = self.platform.required("root")
        try:
            versions = open_storage(root, self.platform.s3_endpoint).folders("versions")
        except AccessError as error:
            self.say(f"The root cannot be read from here, so it was not checked: {error}")
            return
        if not versions:
            raise TowerlineError(f"{root}: has no model to serve; `towerline submit` makes one")

    def require_ours(self, what: str, labels: Any) -> None:
        if labels.get(OWNER_LABEL) != self.name:
            raise TowerlineError(
                f"{what} was not made by `towerline deploy`; remove it, or give another --name"
            )


def digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:12]


def wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    """Poll, tolerating short outages, and say whether it was done in time."""
    deadline, failures = time.monotonic() + seconds, 0
    while True:
        try:
            if is_done():
                return True
            failures = 0
        except UnreachableError:
            failures += 1
            if failures == MAX_FAILED_POLLS:
                raise
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
