"""An endpoint on KServe: an InferenceService, and the Secret with its token."""

import secrets
import shlex
from functools import cached_property
from typing import Any

from towerline.errors import TowerlineError
from towerline.platforms.endpoints.base import OWNER_LABEL, Deployed, Endpoint, digest, wait_until
from towerline.platforms.endpoints.kserve_manifest import (
    CONTAINER,
    SECONDS_TO_START,
    TOKEN_KEY,
    inference_service,
    token_secret_name,
)
from towerline.platforms.endpoints.kubernetes_api import Namespace

ROLLOUT_LABEL = "towerline_rollout"
"""On pods. After an update, a service's status does not say which spec it is about."""

_SERVICES = "inferenceservices"
_CANNOT_START = ("ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
_SECONDS_TO_WAIT = SECONDS_TO_START + 60


class KServeEndpoint(Endpoint):
    root_schemes = ("gs://", "s3://", "minio://")

    def request(self) -> dict[str, Any]:
        return inference_service(self)

    def deploy(self) -> Deployed:
        manifest, existing = self.request(), self._service()
        if self.settings.token:
            self._ensure_token()
        predictor = manifest["spec"]["predictor"]
        [container] = predictor["containers"]
        # Pods read Secrets as they start, so one that has changed needs new pods.
        versions = self._secret_versions(container)
        pod = digest([container, self.service_account, self.labels, versions])
        # Knative never retries a revision that has failed, so a second attempt needs a new one.
        if not (rollout := self._finished_rollout(existing)).startswith(pod):
            rollout = f"{pod}-{secrets.token_hex(3)}"
        predictor["labels"] = {ROLLOUT_LABEL: rollout}
        self._namespace.apply(_SERVICES, manifest)
        self.say(f"Applied {self._title}. Waiting for its pods.")
        if not wait_until(lambda: self._is_serving(rollout), _SECONDS_TO_WAIT):
            raise TowerlineError(f"{self._title} is not ready: {self._causes(rollout)}")
        url = f"{self._service()['status']['url']}/v1/models/{self.name}:predict"
        return Deployed(url, self._token_command() if self.settings.token else None)

    def delete(self) -> bool:
        if service := self._service():
            self._namespace.delete(_SERVICES, self.name)
        token = self._namespace.get("secrets", token_secret_name(self))
        if is_ours := bool(token) and _labels(token).get(OWNER_LABEL) == self.name:
            self._namespace.delete("secrets", token_secret_name(self))
        return bool(service) or is_ours

    @cached_property
    def _namespace(self) -> Namespace:
        return Namespace(self.platform.required("namespace"))

    @property
    def _title(self) -> str:
        return f"the InferenceService {self._namespace.name}/{self.name} at {self._namespace.host}"

    def _service(self) -> Any:
        if service := self._namespace.get(_SERVICES, self.name):
            self.require_ours(self._title, _labels(service))
        return service

    def _ensure_token(self) -> None:
        """A token that exists is kept, since callers have it."""
        if not self._namespace.get("secrets", name := token_secret_name(self)):
            metadata = {"name": name, "labels": {OWNER_LABEL: self.name}}
            data = {TOKEN_KEY: secrets.token_urlsafe(32)}
            self._namespace.create("secrets", {"metadata": metadata, "stringData": data})

    def _token_command(self) -> str:
        get = ["kubectl", "-n", self._namespace.name, "get", "secret", token_secret_name(self)]
        return f"{shlex.join([*get, '-o', f'jsonpath={{.data.{TOKEN_KEY}}}'])} | base64 -d"

    def _secret_versions(self, container: dict[str, Any]) -> list[str]:
        versions = []
        for source in (each["valueFrom"] for each in container["env"] if "valueFrom" in each):
            name, key = source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]
            secret = self._namespace.get("secrets", name) or {}
            if not secret.get("data", {}).get(key):
                raise TowerlineError(
                    f"the namespace {self._namespace.name} has no Secret {name} with the key {key}"
                )
            versions.append(secret["metadata"]["resourceVersion"])
        return versions

    def _pods(self, rollout: str) -> list[Any]:
        pods = self._namespace.select("pods", ROLLOUT_LABEL, rollout)
        return [pod for pod in pods if not _is_discarded(pod)]

    def _finished_rollout(self, service: Any) -> str:
        """The label of a service's pods, if enough of them are ready."""
        predictor = service["spec"]["predictor"] if service else {}
        rollout = predictor.get("labels", {}).get(ROLLOUT_LABEL, "")
        ready = sum(map(_is_ready, self._pods(rollout))) if rollout else 0
        return rollout if ready >= predictor.get("minReplicas", 1) else ""

    def _is_serving(self, rollout: str) -> bool:
        pods = self._pods(rollout)
        if sum(map(_is_ready, pods)) >= self.settings.replicas:
            return _is_ready(self._service())
        for pod in pods:
            if failure := _failure(pod):
                raise TowerlineError(f"pod {pod['metadata']['name']} cannot serve: {failure}")
        return False

    def _causes(self, rollout: str) -> str:
        objects = self._service(), *self._pods(rollout)
        unmet = (each for one in objects for each in _conditions(one) if each["status"] != "True")
        messages = dict.fromkeys(filter(None, (each.get("message") for each in unmet)))
        describe = ["kubectl", "-n", self._namespace.name, "describe", "isvc", self.name]
        return "; ".join([*messages, f"see `{shlex.join(describe)}`"])


def _labels(stored: Any) -> dict[str, str]:
    return stored["metadata"].get("labels", {})


def _is_discarded(pod: Any) -> bool:
    """An evicted pod stays listed beside its replacement."""
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") == "Failed"


def _conditions(stored: Any) -> list[dict[str, str]]:
    return (stored or {}).get("status", {}).get("conditions", [])


def _is_ready(stored: Any) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in _conditions(stored))


def _failure(pod: Any) -> str | None:
    """Why a pod's server has ended or cannot start: its last words, or else the kubelet's."""
    for status in pod.get("status", {}).get("containerStatuses", []):
        if status["name"] == CONTAINER and not status["ready"]:
            state = status.get("state", {})
            if (waiting := state.get("waiting", {})).get("reason") in _CANNOT_START:
                return waiting.get("message", waiting["reason"])
            last = status.get("lastState", {}) if waiting else {}
            if ended := state.get("terminated") or last.get("terminated"):
                words = ended.get("message", "").strip().rpartition("\n")[2]
                return f"{ended.get('reason', 'it ended')}, status {ended['exitCode']}. {words}"
    return None
