"""Shared by Kubeflow and Vertex: compiling, validating a request, and managing schedules."""

import shlex
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from towerline.config.inputs import BUCKET_SCHEMES, Table, parse_input
from towerline.config.platform import PlatformSettings, StepResources
from towerline.errors import TowerlineError, UnreachableError
from towerline.platforms.cron import Cron
from towerline.platforms.dag import RunRequest, load_pipeline
from towerline.platforms.environment import KUBEFLOWS_OWN_SECRET

POLL_SECONDS = 10
MAX_FAILED_POLLS = 12


@dataclass(frozen=True)
class Submission:
    """A compiled pipeline, as YAML, and the parameters to run it with."""

    spec: str
    parameters: dict[str, str]


@dataclass(frozen=True)
class RemoteRun:
    id: str
    link: str
    state: str
    finished: bool = False
    error: str = ""

    @property
    def succeeded(self) -> bool:
        return self.state == "succeeded"


@dataclass(frozen=True)
class Schedule:
    id: str
    name: str
    cron: str
    state: str
    """`active`, `paused`, or another state in the platform's own word."""


class RemotePlatform(ABC):
    """One platform. Nothing is contacted, and no credential read, until a call needs it."""

    root_schemes: tuple[str, ...]

    def __init__(self, platform: PlatformSettings) -> None:
        self.platform = platform

    def check_server(self) -> list[str]:
        """Refuse a server that cannot run the pipeline. Returns what else the user should know."""
        return []

    @abstractmethod
    def run_request(self, submission: Submission) -> dict[str, Any]:
        """The JSON body that `submit` sends."""

    @abstractmethod
    def schedule_request(self, submission: Submission, cron: Cron) -> dict[str, Any]:
        """The JSON body that `put_schedule` sends."""

    @abstractmethod
    def submit(self, submission: Submission) -> RemoteRun: ...

    @abstractmethod
    def poll(self, run: RemoteRun) -> RemoteRun: ...

    @abstractmethod
    def schedules(self) -> list[Schedule]: ...

    @abstractmethod
    def add_schedule(self, submission: Submission, cron: Cron, *, paused: bool) -> Schedule: ...

    @abstractmethod
    def pause(self, schedule: Schedule) -> None: ...

    @abstractmethod
    def resume(self, schedule: Schedule) -> None: ...

    @abstractmethod
    def delete(self, schedule: Schedule) -> None: ...

    def prepare(self, request: RunRequest, pipeline_file: Path | None = None) -> Submission:
        """Check that steps can reach every path of the request, and compile the pipeline."""
        if not request.events:
            # The example shop's model would be published over the real one in this root.
            raise TowerlineError("--schema and --events are missing")
        for name, uri in {"--root": request.root, "artifacts": self.platform.artifacts}.items():
            if uri and not uri.startswith(self.root_schemes):
                schemes = " or ".join(self.root_schemes)
                raise TowerlineError(f"{name}: '{uri}' must be a bucket folder, under {schemes}")
        for name in ("events", "users", "items"):
            place = parse_input(getattr(request, name), name)
            if isinstance(place, Table):
                self._check_table(name, place, own_pipeline=pipeline_file is not None)
            elif place and not place.startswith(BUCKET_SCHEMES):
                raise TowerlineError(_upload_hint(name, place, request.root))
        places = (request.root, request.events, request.users, request.items)
        if any(place.startswith("minio://") for place in places) and not self.platform.s3_endpoint:
            raise TowerlineError(
                "minio:// needs platform.s3_endpoint. Kubeflow's own store is the Service "
                "minio-service or seaweedfs, as in http://seaweedfs.kubeflow:9000, with "
                f"platform.s3_secret={KUBEFLOWS_OWN_SECRET}"
            )
        return Submission(compile_spec(self.platform, pipeline_file), request.parameters())

    def _check_table(self, name: str, table: Table, *, own_pipeline: bool) -> None:
        if table.is_file:
            raise TowerlineError(f"{name}: {table} is on this machine, where steps cannot read it")
        variable, ingest = table.password_env, self.platform.steps.get("ingest", StepResources())
        given = self.platform.secrets | ingest.secrets
        if variable and variable not in given and not own_pipeline:
            raise TowerlineError(
                f"{name}: the steps will not have the variable {variable}; "
                f"say where its secret is kept with platform.secrets.{variable}"
            )

    def wait(self, run: RemoteRun) -> RemoteRun:
        """Poll until the run ends, tolerating short outages."""
        failures = 0
        while True:
            try:
                run, failures = self.poll(run), 0
            except UnreachableError:
                failures += 1
                if failures == MAX_FAILED_POLLS:
                    raise
            if run.finished:
                return run
            time.sleep(POLL_SECONDS)

    def put_schedule(self, submission: Submission, cron: Cron) -> tuple[Schedule, bool]:
        """Create or replace the schedule of this name, and return whether it replaced any.

        Kubeflow cannot update a schedule, and Vertex cannot unset a field of one. The new one is
        created first, so a rejected request leaves the old one running.
        """
        old = self.schedules_named(self.platform.name)
        paused = bool(old) and all(schedule.state == "paused" for schedule in old)
        new = self.add_schedule(submission, cron, paused=paused)
        for schedule in old:
            self.delete(schedule)
        return new, bool(old)

    def schedules_named(self, name: str) -> list[Schedule]:
        return [schedule for schedule in self.schedules() if schedule.name == name]


def compile_spec(platform: PlatformSettings, pipeline_file: Path | None = None) -> str:
    """The pipeline as YAML, for one target: Vertex cannot read Kubeflow's node settings."""
    from kfp.compiler import Compiler

    platform.required("target")
    platform.required("image")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "pipeline.yaml"
        Compiler().compile(load_pipeline(platform, pipeline_file), str(file))
        spec = file.read_text()
    executors = next(yaml.safe_load_all(spec))["deploymentSpec"]["executors"]
    steps = [name.removeprefix("exec-").replace("-", "_") for name in executors]
    for step in platform.steps:
        if step not in steps:
            raise TowerlineError(f"platform.steps: no step '{step}' among {', '.join(steps)}")
    if platform.notify and "notify" not in steps:
        raise TowerlineError("platform.notify: --pipeline has no step 'notify'; eject it again")
    return spec


def _upload_hint(name: str, path: str, root: str) -> str:
    source = Path(path)
    while not source.exists() and any(sign in str(source) for sign in "*?["):
        source = source.parent  # a glob: copy the folder that it searches
    copy = f"{root.rstrip('/')}/data/{source.resolve().name}"
    if root.startswith("gs://"):
        tool = ["gcloud", "storage", *(["rsync", "--recursive"] if source.is_dir() else ["cp"])]
    else:
        tool = ["aws", "s3", "sync" if source.is_dir() else "cp"]
    command = shlex.join([*tool, str(source), copy.replace("minio://", "s3://")])
    moved = "/".join([copy, *Path(path).relative_to(source).parts])
    return (
        f"--{name}: '{path}' is on this machine, where the steps cannot read it. Copy it with\n"
        f"    {command}\nand pass --{name} {shlex.quote(moved)}"
    )
