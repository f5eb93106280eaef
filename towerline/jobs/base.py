"""What a job asks for, and the four calls that each platform answers."""

import os
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from towerline.config.platform import PlatformSettings

JOB_VARIABLE = "TOWERLINE_JOB"
"""Holds a `JobSpec`, in a step that hands its training to a job."""
POD_VARIABLE, NAMESPACE_VARIABLE = "TOWERLINE_POD", "TOWERLINE_NAMESPACE"
KEY_LABEL = "towerline-job"


def literal(text: str) -> str:
    """Both platforms expand `$(NAME)` in a container's arguments and variables."""
    return text.replace("$", "$$")


class JobSpec(BaseModel, frozen=True):
    """Fixed when the pipeline is compiled. The amounts are those of each node."""

    platform: PlatformSettings
    cpu: float
    memory_gb: int
    disk_gb: int | None = None
    gpu_type: str | None = None
    restarts: int
    timeout_seconds: int
    variables: dict[str, str] = {}
    secrets: dict[str, str] = {}
    """On Kubernetes, variables and the `NAME/KEY` of their Secrets."""
    poll_seconds: float = 10
    lease_seconds: float = 600
    """How long workers go on without their step: enough for the platform to retry it."""

    @classmethod
    def from_environment(cls) -> Self | None:
        text = os.environ.get(JOB_VARIABLE)
        return cls.model_validate_json(text) if text else None


class JobStatus(NamedTuple):
    state: Literal["active", "ended", "cancelled"]
    detail: str = ""
    """Why it waits, or why it failed."""


class Jobs(ABC):
    """The jobs of one step of one run. All carry `key` as a label, by which a retry finds them."""

    def __init__(self, spec: JobSpec, key: str) -> None:
        self.spec, self.key = spec, key
        self.labels = spec.platform.labels | {KEY_LABEL: key}
        self.variables = [
            {"name": name, "value": literal(value)} for name, value in spec.variables.items()
        ]

    @abstractmethod
    def find_active(self) -> str | None:
        """The name of a job that waits or runs."""

    @abstractmethod
    def start(self, command: list[str]) -> str:
        """Run `command` on every node, with `TF_CONFIG` set. Returns the job's name."""

    @abstractmethod
    def status(self, name: str) -> JobStatus: ...

    @abstractmethod
    def cancel(self, name: str) -> None: ...
