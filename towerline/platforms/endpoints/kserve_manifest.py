"""The InferenceService. It keeps to fields that both Knative and plain Deployments accept."""

from typing import Any

from towerline.errors import TowerlineError
from towerline.jobs.base import literal
from towerline.platforms.endpoints.base import COMMAND, PORT, Endpoint
from towerline.platforms.environment import s3_environment

CONTAINER = "kserve-container"
TOKEN_KEY = "token"
SECONDS_TO_START = 600
"""Kubernetes and Knative give a rollout as long."""


def token_secret_name(endpoint: Endpoint) -> str:
    return f"{endpoint.name}-token"


def inference_service(endpoint: Endpoint) -> dict[str, Any]:
    settings, platform = endpoint.settings, endpoint.platform
    if platform.required("root").startswith("minio://") and not platform.s3_endpoint:
        raise TowerlineError("--root: minio:// needs platform.s3_endpoint")
    predictor = {
        "minReplicas": settings.replicas,
        "maxReplicas": settings.most_replicas,
        "containers": [_container(endpoint)],
    }
    if endpoint.service_account:
        predictor["serviceAccountName"] = endpoint.service_account
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": endpoint.name,
            "namespace": platform.required("namespace"),
            "labels": endpoint.labels,
        },
        "spec": {"predictor": predictor},
    }


def _container(endpoint: Endpoint) -> dict[str, Any]:
    size = {"cpu": str(endpoint.settings.workers), "memory": f"{endpoint.settings.memory_gb}G"}
    return {
        "name": CONTAINER,
        "image": endpoint.platform.required("image"),
        "command": list(COMMAND),
        "args": endpoint.arguments(),
        # No STORAGE_URI: with it, KServe would download the root once, and nothing would follow it.
        "env": _variables(endpoint),
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        # Where limits are left out, KServe sets one core and 2 GiB.
        "resources": {"requests": size, "limits": size},
        "readinessProbe": _probe("/ready", periodSeconds=5),
        # The port is shut while the model loads, and Knative before 1.15 refuses a startup probe.
        "livenessProbe": _probe("/health", periodSeconds=20, initialDelaySeconds=SECONDS_TO_START),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _probe(path: str, **timing: int) -> dict[str, Any]:
    limits = {"timeoutSeconds": 5, "failureThreshold": 3}
    return {"httpGet": {"path": path, "port": PORT}, **limits, **timing}


def _variables(endpoint: Endpoint) -> list[dict[str, Any]]:
    values, secrets = s3_environment(endpoint.platform)
    if endpoint.settings.token:
        secrets = secrets | {"TOWERLINE_TOKEN": f"{token_secret_name(endpoint)}/{TOKEN_KEY}"}
    variables: list[dict[str, Any]] = [
        {"name": variable, "value": literal(value)}
        for variable, value in (endpoint.platform.env | values).items()
    ]
    for variable, place in secrets.items():
        name, key = place.split("/")
        source = {"secretKeyRef": {"name": name, "key": key}}
        variables.append({"name": variable, "valueFrom": source})
    return variables
