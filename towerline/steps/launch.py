"""Running a function of a step on the nodes of a job, and following that job to its end."""

import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from towerline.errors import TowerlineError, UnreachableError
from towerline.jobs.base import Jobs, JobSpec, JobStatus, literal
from towerline.runs.liveness import write_heartbeat
from towerline.steps.job_folder import DONE, ERROR, OUTPUT, PROGRESS, TASK, JobFolder, WorkerTask
from towerline.storage import Storage
from towerline.storage.base import AccessError

logger = logging.getLogger(__name__)


class Launcher:
    """One step of one run. Another attempt at that step takes over the job that this one left."""

    def __init__(self, spec: JobSpec, storage: Storage, run_id: str, step: str) -> None:
        self._spec, self._storage, self._run_id = spec, storage, run_id
        digest = hashlib.sha256(storage.uri(run_id).encode()).hexdigest()[:12]
        self._folder = JobFolder(storage, f"{step}-{digest}")
        self._jobs = _jobs_for(spec, self._folder.name)

    def run(self, function: Callable[..., None], inputs: Mapping[str, Path], into: Path) -> None:
        """Call `function(**inputs, into=into)` on every node, and fetch what the chief wrote."""
        try:
            self._stage(function, inputs)
            self._run_until_done()
            self._folder.download(OUTPUT, into)
        except BaseException:
            # If this fails too, the workers stop by themselves when their lease runs out.
            with suppress(TowerlineError):
                if name := self._jobs.find_active():
                    self._jobs.cancel(name)
                    logger.info("cancelled the job %s", name)
            raise
        finally:
            with suppress(TowerlineError):
                self._folder.delete()

    def _stage(self, function: Callable[..., None], inputs: Mapping[str, Path]) -> None:
        if self._folder.read(TASK):
            return
        self._folder.upload(inputs)
        task = WorkerTask(
            function=f"{function.__module__}:{function.__name__}",
            inputs=list(inputs),
            run_id=self._run_id,
            poll_seconds=self._spec.poll_seconds,
            lease_seconds=self._spec.lease_seconds,
        )
        self._folder.write(TASK, task.model_dump_json())

    def _run_until_done(self) -> None:
        if name := self._jobs.find_active():
            logger.info("found the job %s again", name)
        elif self._folder.read(DONE):
            return
        for _ in range(self._spec.restarts + 1):
            name = name or self._start()
            status = self._follow(name)
            if self._folder.read(DONE):
                return
            if status.state == "cancelled":
                raise TowerlineError(f"the job {name} was cancelled")
            if cause := self._folder.read(ERROR):
                raise TowerlineError(cause)  # another try would end the same way
            lost, name = f"the job {name} lost a worker: {status.detail}", None
            logger.warning("%s", lost)
        raise TowerlineError(f"after {self._spec.restarts} restarts, {lost}")

    def _start(self) -> str:
        self._folder.write(ERROR, "")
        write_heartbeat(self._storage, self._run_id)
        worker = ["python", "-m", "towerline.steps.worker"]
        name = self._jobs.start([*worker, literal(self._storage.uri()), self._folder.name])
        logger.info("started the job %s on %d nodes", name, self._spec.platform.nodes)
        return name

    def _follow(self, name: str) -> JobStatus:
        """Poll until the job ends. An outage is borne for as long as the workers bear it."""
        shown, answered = "", time.monotonic()
        while True:
            try:
                write_heartbeat(self._storage, self._run_id)
                status = self._jobs.status(name)
                if status.state != "active":
                    return status
                news, answered = status.detail or self._folder.read(PROGRESS), time.monotonic()
                if news and news != shown:
                    logger.info("%s", shown := news)
            except UnreachableError, AccessError:
                if time.monotonic() - answered > self._spec.lease_seconds:
                    raise
            time.sleep(self._spec.poll_seconds)


def _jobs_for(spec: JobSpec, key: str) -> Jobs:
    if spec.platform.target == "kfp":
        from towerline.jobs.kubernetes import KubernetesJobs

        return KubernetesJobs(spec, key)
    from towerline.jobs.vertex import VertexJobs

    return VertexJobs(spec, key)
