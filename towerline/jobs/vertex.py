"""A Vertex CustomJob, for which Vertex sets `TF_CONFIG`."""

from datetime import timedelta

from google.cloud import aiplatform_v1 as api

from towerline.jobs.base import KEY_LABEL, Jobs, JobSpec, JobStatus
from towerline.jobs.machines import smallest_machine
from towerline.jobs.vertex_api import (
    TIMEOUT_SECONDS,
    connection,
    encryption_spec,
    parent_of,
    translate_errors,
)

_ENDED = ("SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "EXPIRED")


class VertexJobs(Jobs):
    def __init__(self, spec: JobSpec, key: str) -> None:
        super().__init__(spec, key)
        self._parent = parent_of(spec.platform)
        with translate_errors():
            self._client = api.JobServiceClient(**connection(spec.platform))

    def find_active(self) -> str | None:
        request = {"parent": self._parent, "filter": f"labels.{KEY_LABEL}={self.key}"}
        with translate_errors():
            jobs = self._client.list_custom_jobs(request, timeout=TIMEOUT_SECONDS)
            return next((job.name for job in jobs if _status(job).state == "active"), None)

    def start(self, command: list[str]) -> str:
        platform = self.spec.platform
        # The first pool is the chief, and must have one replica.
        pools = [self._pool(command, count) for count in (1, platform.nodes - 1) if count]
        job = api.CustomJob(
            display_name=f"{platform.name}-{self.key}",
            labels={"towerline": platform.name} | self.labels,
            encryption_spec=encryption_spec(platform),
            job_spec=api.CustomJobSpec(
                worker_pool_specs=pools,
                service_account=platform.service_account,
                network=platform.network,
                scheduling=api.Scheduling(
                    timeout=timedelta(seconds=self.spec.timeout_seconds),
                    restart_job_on_worker_restart=True,  # a worker cannot rejoin
                ),
            ),
        )
        with translate_errors():
            return self._client.create_custom_job(
                parent=self._parent, custom_job=job, timeout=TIMEOUT_SECONDS
            ).name

    def status(self, name: str) -> JobStatus:
        with translate_errors():
            return _status(self._client.get_custom_job(name=name, timeout=TIMEOUT_SECONDS))

    def cancel(self, name: str) -> None:
        with translate_errors():
            self._client.cancel_custom_job(name=name, timeout=TIMEOUT_SECONDS)

    def _pool(self, command: list[str], replicas: int) -> api.WorkerPoolSpec:
        spec, gpus = self.spec, self.spec.platform.gpus
        return api.WorkerPoolSpec(
            replica_count=replicas,
            machine_spec=api.MachineSpec(
                machine_type=smallest_machine(spec.cpu, spec.memory_gb, spec.gpu_type, gpus),
                accelerator_type=spec.gpu_type,
                accelerator_count=gpus,
            ),
            disk_spec={"boot_disk_size_gb": spec.disk_gb} if spec.disk_gb else None,
            container_spec=api.ContainerSpec(
                image_uri=spec.platform.image,
                command=command,
                env=self.variables,
            ),
        )


def _status(job: api.CustomJob) -> JobStatus:
    state = job.state.name.removeprefix("JOB_STATE_")
    if state.startswith("CANCEL"):
        return JobStatus("cancelled")
    if state in _ENDED:
        return JobStatus("ended", job.error.message)
    return JobStatus("active", "" if state == "RUNNING" else state.lower())
