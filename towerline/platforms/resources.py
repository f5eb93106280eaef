"""What each step asks of its platform: the image, a machine, retries, limits and variables."""

import math
import re
from typing import NamedTuple

from kfp import kubernetes
from kfp.dsl import PipelineTask

from towerline.config.platform import PlatformSettings, StepResources
from towerline.errors import TowerlineError
from towerline.jobs.base import JOB_VARIABLE, NAMESPACE_VARIABLE, POD_VARIABLE, JobSpec, literal
from towerline.jobs.kubernetes import SHARED_MEMORY, gpu_tolerations
from towerline.jobs.machines import smallest_machine
from towerline.platforms.environment import Environment, environment_of
from towerline.steps import GPUS_VARIABLE
from towerline.steps.limits import SCRATCH_VARIABLE, TIMEOUT_VARIABLE

GPU_STEPS = ("train", "refresh")
VERTEX_DISK_GB = 100
# For what Kubernetes counts and the step's own clock does not: the image, and artifacts.
_SECONDS_AROUND_A_STEP = 3600
_LABEL_FORMS = {
    "kfp": r"([a-z0-9.-]+/)?[^\W_]([\w.-]{0,61}[^\W_])?=([^\W_]([\w.-]{0,61}[^\W_])?)?",
    "vertex": r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}",
}


class Resources(NamedTuple):
    cpu: float = 2
    memory_gb: int = 8
    retries: int = 2
    disk_gb: int | None = None
    timeout_hours: float = 24
    gpu_type: str | None = None

    @property
    def timeout_seconds(self) -> int:
        return math.ceil(self.timeout_hours * 3600)


DEFAULT_RESOURCES = {
    # Three cores fit a four-core GPU node, which reserves part of one for the system.
    "train": Resources(cpu=3, memory_gb=12),
    "refresh": Resources(cpu=3, memory_gb=12),
    # The gate reports a refusal by failing, so a retry would only refuse again.
    "gate": Resources(cpu=1, memory_gb=2, retries=0),
    "notify": Resources(cpu=1, memory_gb=2, timeout_hours=1),
}


def provision(task: PipelineTask, step: str, platform: PlatformSettings) -> PipelineTask:
    """Set what `step` needs, in the terms of `platform.target`. A local run needs nothing."""
    if platform.target is None:
        return task
    _check_labels(platform)
    resources, environment = _resources(step, platform), environment_of(step, platform)
    variables = environment.variables | {TIMEOUT_VARIABLE: str(resources.timeout_seconds)}
    if _needs_job(step, resources, platform):
        job = _job(resources, environment, platform)
        variables[JOB_VARIABLE] = job.model_dump_json(exclude_defaults=True)
        # Train only waits for its job. Refresh goes on to fit the ranker and build the index.
        waiting = {"cpu": 1, "memory_gb": 2} if step == "train" else {}
        resources = resources._replace(gpu_type=None, disk_gb=None, **waiting)

    if platform.image:
        task.set_container_image(platform.image)
    for name, value in (variables | _gpu_variables(resources, platform)).items():
        task.set_env_variable(name, literal(value))
    task.set_memory_limit(f"{resources.memory_gb}G")
    if resources.gpu_type:
        task.set_accelerator_type(resources.gpu_type).set_accelerator_limit(platform.gpus)
    if platform.target == "kfp":
        _provision_pod(task, resources, environment, platform)
        if JOB_VARIABLE in variables:
            kubernetes.use_field_path_as_env(task, POD_VARIABLE, "metadata.name")
            kubernetes.use_field_path_as_env(task, NAMESPACE_VARIABLE, "metadata.namespace")
    else:
        task.set_cpu_limit(f"{resources.cpu:g}")  # Vertex picks a machine from the limits
        if resources.retries:
            task.set_retry(resources.retries, backoff_duration="30s")
    return task


def _resources(step: str, platform: PlatformSettings) -> Resources:
    stated = platform.steps.get(step, StepResources())
    overrides = stated.model_dump(exclude_none=True, exclude={"secrets"})
    resources = DEFAULT_RESOURCES.get(step, Resources())._replace(**overrides)
    on_vertex = platform.target == "vertex"
    if on_vertex and (resources.disk_gb or 0) <= VERTEX_DISK_GB:
        resources = resources._replace(disk_gb=None)
    if step not in GPU_STEPS:
        if on_vertex and resources.disk_gb:
            raise TowerlineError(
                f"platform.steps.{step}.disk_gb: Vertex gives this step {VERTEX_DISK_GB} GB; only "
                f"{' and '.join(GPU_STEPS)} can have more"
            )
        return resources
    default = "NVIDIA_L4" if on_vertex else "nvidia.com/gpu"
    gpu_type = (platform.gpu_type or default) if platform.gpus else None
    if on_vertex:
        smallest_machine(resources.cpu, resources.memory_gb, gpu_type, platform.gpus)
    elif gpu_type and "/" not in gpu_type:
        raise TowerlineError(
            f"--gpu-type: on Kubeflow this is a resource name such as nvidia.com/gpu, "
            f"not '{gpu_type}'; choose the model of GPU with platform.node_selector"
        )
    return resources._replace(gpu_type=gpu_type)


def _needs_job(step: str, resources: Resources, platform: PlatformSettings) -> bool:
    """On Vertex, only a job can size its disk."""
    larger_disk = platform.target == "vertex" and resources.disk_gb is not None
    return step in GPU_STEPS and (platform.nodes > 1 or larger_disk)


def _job(resources: Resources, environment: Environment, platform: PlatformSettings) -> JobSpec:
    needed = ("image", "project", "region") if platform.target == "vertex" else ("image",)
    for name in needed:
        platform.required(name)
    return JobSpec(
        platform=platform.model_copy(update={"steps": {}, "secrets": {}, "env": {}}),
        cpu=resources.cpu,
        memory_gb=resources.memory_gb,
        disk_gb=resources.disk_gb,
        gpu_type=resources.gpu_type,
        restarts=resources.retries,
        timeout_seconds=resources.timeout_seconds,
        variables=environment.variables | _gpu_variables(resources, platform),
        secrets=environment.secrets,
    )


def _gpu_variables(resources: Resources, platform: PlatformSettings) -> dict[str, str]:
    return {GPUS_VARIABLE: str(platform.gpus)} if resources.gpu_type else {}


def _provision_pod(
    task: PipelineTask, resources: Resources, environment: Environment, platform: PlatformSettings
) -> None:
    task.set_display_name(task.name)  # before 2.14, a step's outputs are looked up by this name
    task.set_cpu_request(f"{resources.cpu:g}").set_memory_request(f"{resources.memory_gb}G")
    deadline = resources.timeout_seconds + _SECONDS_AROUND_A_STEP
    kubernetes.set_timeout(task, deadline)
    if retries := resources.retries:
        # Argo counts this from the first attempt's start, and kills any attempt when it is up.
        window = f"{(retries + 1) * deadline}s"
        task.set_retry(retries, "30s", backoff_max_duration=window, policy=platform.retry_policy)
    for label, value in platform.labels.items():
        kubernetes.add_pod_label(task, label, value)
    for variable, place in environment.secrets.items():
        name, key = place.split("/")
        kubernetes.use_secret_as_env(task, name, {key: variable})
    for secret in task.platform_config["kubernetes"].get("secretAsEnv", ()):
        if not secret.get("optional"):
            secret.pop("optional", None)  # servers up to 2.14 refuse the field, even when false
    if resources.disk_gb:
        size = f"{resources.disk_gb}G"
        kubernetes.add_ephemeral_volume(task, "scratch", "/scratch", ["ReadWriteOnce"], size)
        task.set_env_variable(SCRATCH_VARIABLE, "/scratch")
    if resources.gpu_type:
        kubernetes.empty_dir_mount(task, "shm", SHARED_MEMORY, medium="Memory")
        for toleration in gpu_tolerations(platform, resources.gpu_type):
            kubernetes.add_toleration(task, **toleration)
        for label, value in platform.node_selector.items():
            kubernetes.add_node_selector(task, label, value)


def _check_labels(platform: PlatformSettings) -> None:
    target = platform.required("target")
    for key, value in platform.labels.items():
        if not re.fullmatch(_LABEL_FORMS[target], f"{key}={value}", re.ASCII):
            raise TowerlineError(
                f"platform.labels: {target} does not take '{key}={value}'; write each side with "
                "up to 63 small letters, digits, - and _"
            )
