"""An indexed Job with a headless Service, which needs no operator. workers.yaml has its Role."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import urllib3
from kubernetes import client, config

from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError, UnreachableError
from towerline.jobs.base import (
    KEY_LABEL,
    NAMESPACE_VARIABLE,
    POD_VARIABLE,
    Jobs,
    JobSpec,
    JobStatus,
)

PORT = 2222
SHARED_MEMORY = "/dev/shm"
"""GPUs exchange gradients through it, and a container's own has only 64 MB."""
_NAME_LABEL = "batch.kubernetes.io/job-name"
_INDEX_FIELD = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_SECONDS_TO_KEEP_LOGS = 24 * 3600


def gpu_tolerations(platform: PlatformSettings, resource: str) -> list[dict[str, str]]:
    taints = (taint.partition("=") for taint in dict.fromkeys([resource, *platform.tolerations]))
    return [
        {"key": key, "operator": "Equal", "value": value}
        if value
        else {"key": key, "operator": "Exists"}
        for key, _, value in taints
    ]


class KubernetesJobs(Jobs):
    def __init__(self, spec: JobSpec, key: str) -> None:
        super().__init__(spec, key)
        if file := os.environ.get("KUBECONFIG"):
            config.load_kube_config(file)
        else:
            config.load_incluster_config()
        self._core, self._batch = client.CoreV1Api(), client.BatchV1Api()
        self._request = {"namespace": os.environ[NAMESPACE_VARIABLE], "_request_timeout": 30}

    def find_active(self) -> str | None:
        with _translate_errors():
            selector = f"{KEY_LABEL}={self.key}"
            for job in self._batch.list_namespaced_job(
                label_selector=selector, **self._request
            ).items:
                if not _ending(job):
                    self._add_service(job)  # the last attempt may have died before it did
                    return job.metadata.name
        return None

    def start(self, command: list[str]) -> str:
        name = f"towerline-{self.key}-{secrets.token_hex(2)}"
        with _translate_errors():
            own_pod = self._core.read_namespaced_pod(os.environ[POD_VARIABLE], **self._request)
            job = self._job(name, command, own_pod)
            self._add_service(self._batch.create_namespaced_job(body=job, **self._request))
        return name

    def status(self, name: str) -> JobStatus:
        with _translate_errors(ignore=404):
            ending = _ending(self._batch.read_namespaced_job(name, **self._request))
            selector = f"{_NAME_LABEL}={name}"
            pods = self._core.list_namespaced_pod(label_selector=selector, **self._request).items
            detail = "; ".join(trouble for pod in pods for trouble in _troubles(pod))
            if ending:
                return JobStatus("ended", detail or ending.message or "")
            return JobStatus("active", detail if pods else "no pod has been created yet")
        return JobStatus("cancelled")

    def cancel(self, name: str) -> None:
        # Without the policy, a Job's pods outlive it.
        with _translate_errors(ignore=404):
            self._batch.delete_namespaced_job(
                name, propagation_policy="Background", **self._request
            )

    def _job(self, name: str, command: list[str], own_pod: client.V1Pod) -> dict[str, Any]:
        platform = self.spec.platform
        pod = {
            "subdomain": name,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "serviceAccountName": own_pod.spec.service_account_name,
            "imagePullSecrets": own_pod.spec.image_pull_secrets,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
            "containers": [self._container(name, command)],
        }
        if gpu_type := self.spec.gpu_type:
            pod["nodeSelector"] = platform.node_selector
            pod["tolerations"] = gpu_tolerations(platform, gpu_type)
        # Istio's sidecar would never end, and so neither would the Job.
        labels = self.labels | {"sidecar.istio.io/inject": "false"}
        # The step's owner is its run. The step's own pod may go while a retry takes over.
        owners = [
            {"apiVersion": each.api_version, "kind": each.kind, "name": each.name, "uid": each.uid}
            for each in own_pod.metadata.owner_references or ()
        ]
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": self.labels, "ownerReferences": owners},
            "spec": {
                "completionMode": "Indexed",
                "completions": platform.nodes,
                "parallelism": platform.nodes,
                "backoffLimit": 0,  # a worker cannot rejoin, so one loss ends them all
                "activeDeadlineSeconds": self.spec.timeout_seconds,
                "ttlSecondsAfterFinished": _SECONDS_TO_KEEP_LOGS,
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }

    def _container(self, name: str, command: list[str]) -> dict[str, Any]:
        spec = self.spec
        hosts = [f"{name}-{index}.{name}:{PORT}" for index in range(spec.platform.nodes)]
        tf_config = json.dumps(
            {"cluster": {"worker": hosts}, "task": {"type": "worker", "index": "$(NODE_INDEX)"}}
        ).replace('"$(NODE_INDEX)"', "$(NODE_INDEX)")
        variables: list[dict[str, Any]] = [
            {"name": "NODE_INDEX", "valueFrom": {"fieldRef": {"fieldPath": _INDEX_FIELD}}},
            {"name": "TF_CONFIG", "value": tf_config},
            *self.variables,
        ]
        for variable, place in spec.secrets.items():
            reference = dict(zip(("name", "key"), place.split("/"), strict=True))
            variables.append({"name": variable, "valueFrom": {"secretKeyRef": reference}})
        limits = {"memory": f"{spec.memory_gb}G"}
        if spec.gpu_type:
            limits[spec.gpu_type] = str(spec.platform.gpus)
        disk = {"ephemeral-storage": f"{spec.disk_gb}G"} if spec.disk_gb else {}
        return {
            "name": "worker",
            "image": spec.platform.image,
            "command": command,
            "env": variables,
            "volumeMounts": [{"name": "shm", "mountPath": SHARED_MEMORY}],
            "resources": {"limits": limits, "requests": limits | disk | {"cpu": f"{spec.cpu:g}"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    def _add_service(self, job: client.V1Job) -> None:
        """Gives each pod a DNS name, and goes when the Job does."""
        name = job.metadata.name
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job.metadata.uid}
        service = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "labels": self.labels, "ownerReferences": [owner]},
            "spec": {
                "clusterIP": "None",
                "selector": {_NAME_LABEL: name},
                "publishNotReadyAddresses": True,
            },
        }
        with _translate_errors(ignore=409):
            self._core.create_namespaced_service(body=service, **self._request)


def _ending(job: client.V1Job) -> client.V1JobCondition | None:
    for condition in job.status.conditions or ():
        if condition.type in ("Complete", "Failed") and condition.status == "True":
            return condition
    return None


def _troubles(pod: client.V1Pod) -> Iterator[str]:
    name = pod.metadata.name
    for condition in pod.status.conditions or ():
        if condition.message and condition.type in ("PodScheduled", "DisruptionTarget"):
            yield f"{name}: {condition.message}"
    for container in pod.status.container_statuses or ():
        if (waiting := container.state.waiting) and waiting.message:
            yield f"{name}: {waiting.message}"
        if (end := container.state.terminated) and end.exit_code:
            yield f"{name}: {end.reason}, exit status {end.exit_code}"


@contextmanager
def _translate_errors(ignore: int | None = None) -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        if error.status == ignore:
            return
        answer = f"Kubernetes answered {error.status}: {' '.join(str(error.body).split())[:500]}"
        if error.status == 403:
            answer += " The steps' account needs the Role in towerline/jobs/workers.yaml."
        temporary = error.status == 429 or error.status >= 500
        raise (UnreachableError if temporary else TowerlineError)(answer) from None
    except urllib3.exceptions.HTTPError as error:
        raise UnreachableError(f"Kubernetes cannot be reached: {error}") from None
