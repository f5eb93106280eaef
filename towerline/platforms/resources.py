"""Each step's resource requests: the image, CPU, memory, GPUs and retries."""

import re
from typing import NamedTuple

from kfp import kubernetes
from kfp.dsl import PipelineTask

from towerline.config.platform import SECRET_FORMS, PlatformSettings, StepResources
from towerline.errors import TowerlineError
from towerline.steps.secrets import SECRET_PREFIX

GPU_STEPS = ("train", "refresh")
VERTEX_GPUS = (
    "NVIDIA_A100_80GB",
    "NVIDIA_B200",
    "NVIDIA_GB200",
    "NVIDIA_H100_80GB",
    "NVIDIA_H100_MEGA_80GB",
    "NVIDIA_H200_141GB",
    "NVIDIA_L4",
    "NVIDIA_RTX_PRO_6000",
    "NVIDIA_TESLA_A100",
    "NVIDIA_TESLA_P100",
    "NVIDIA_TESLA_P4",
    "NVIDIA_TESLA_T4",
    "NVIDIA_TESLA_V100",
)


class Resources(NamedTuple):
    cpu: float = 2
    memory_gb: int = 8
    retries: int = 2


DEFAULT_RESOURCES = {
    # Three cores fit a four-core GPU node, which reserves part of one for the system.
    "train": Resources(cpu=3, memory_gb=12),
    "refresh": Resources(cpu=3, memory_gb=12),
    # The gate reports a refusal by failing, so a retry would only refuse again.
    "gate": Resources(cpu=1, memory_gb=2, retries=0),
}


def provision(task: PipelineTask, step: str, platform: PlatformSettings) -> PipelineTask:
    """Set what `step` needs, in the terms of `platform.target`. A local run needs nothing."""
    if platform.target is None:
        return task
    on_kubeflow = platform.target == "kfp"
    overrides = platform.steps.get(step, StepResources()).model_dump(exclude_none=True)
    resources = DEFAULT_RESOURCES.get(step, Resources())._replace(**overrides)
    cpu, memory = f"{resources.cpu:g}", f"{resources.memory_gb}G"

    if platform.image:
        task.set_container_image(platform.image)
    task.set_memory_limit(memory)
    if on_kubeflow:
        task.set_cpu_request(cpu).set_memory_request(memory)
        _configure_s3(task, platform)
    else:
        task.set_cpu_limit(cpu)  # Vertex picks a machine from the limits
    if step == "ingest":
        _attach_secrets(task, platform)
    if resources.retries:
        policy = platform.retry_policy if on_kubeflow else None
        task.set_retry(resources.retries, backoff_duration="30s", policy=policy)
    if step in GPU_STEPS and platform.gpus:
        gpu_type = _kubeflow_gpu(task, platform) if on_kubeflow else _vertex_gpu(platform)
        task.set_accelerator_type(gpu_type).set_accelerator_limit(platform.gpus)
        task.set_env_variable("TOWERLINE_GPUS", str(platform.gpus))
    return task


def _configure_s3(task: PipelineTask, platform: PlatformSettings) -> None:
    if platform.s3_endpoint:
        task.set_env_variable("AWS_ENDPOINT_URL_S3", platform.s3_endpoint)
    if platform.s3_secret:
        keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        kubernetes.use_secret_as_env(task, platform.s3_secret, {key: key for key in keys})


def _attach_secrets(task: PipelineTask, platform: PlatformSettings) -> None:
    """The spec holds references to secrets, never their values."""
    target = platform.required("target")
    for variable, place in platform.secrets.items():
        if not re.fullmatch(SECRET_FORMS[target], place):
            form = "NAME/KEY" if target == "kfp" else "projects/PROJECT/secrets/NAME"
            raise TowerlineError(f"platform.secrets.{variable}: for {target}, write it as {form}")
        if target == "kfp":
            name, key = place.split("/")
            kubernetes.use_secret_as_env(task, name, {key: variable})
        else:
            task.set_env_variable(SECRET_PREFIX + variable, place)


def _kubeflow_gpu(task: PipelineTask, platform: PlatformSettings) -> str:
    """Let the task onto GPU nodes, and return the resource to ask for."""
    resource = platform.gpu_type or "nvidia.com/gpu"
    if "/" not in resource:
        raise TowerlineError(
            f"--gpu-type: on Kubeflow this is a resource name such as nvidia.com/gpu, "
            f"not '{resource}'; choose the model of GPU with platform.node_selector"
        )
    for taint in dict.fromkeys([resource, *platform.tolerations]):
        key, _, value = taint.partition("=")
        kubernetes.add_toleration(task, key, "Equal" if value else "Exists", value or None)
    for label, value in platform.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    return resource


def _vertex_gpu(platform: PlatformSettings) -> str:
    gpu_type = platform.gpu_type or "NVIDIA_L4"
    if gpu_type not in VERTEX_GPUS:
        raise TowerlineError(f"--gpu-type: Vertex has {', '.join(VERTEX_GPUS)}; not '{gpu_type}'")
    if platform.gpus not in (1, 2, 4, 8, 16):
        raise TowerlineError(f"--gpus: Vertex offers 1, 2, 4, 8 or 16, not {platform.gpus}")
    return gpu_type
