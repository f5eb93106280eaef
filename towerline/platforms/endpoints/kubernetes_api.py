"""One namespace of a cluster, with objects as plain JSON."""

import json
import os
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from towerline.errors import TowerlineError, UnreachableError

_TIMEOUT_SECONDS = 60
_GROUPS = {
    "inferenceservices": "apis/serving.kserve.io/v1beta1",
    "pods": "api/v1",
    "secrets": "api/v1",
}


class Namespace:
    """Reached as kubectl would: through KUBECONFIG's current context, or else from inside a pod."""

    def __init__(self, name: str) -> None:
        self.name, configuration = name, client.Configuration()
        try:
            config.load_kube_config(os.environ.get("KUBECONFIG"), None, configuration)
        except config.ConfigException as error:
            if "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise TowerlineError(f"no cluster is configured; set KUBECONFIG: {error}") from None
            config.load_incluster_config(configuration)
        self.host, self._client = configuration.host, client.ApiClient(configuration)

    def get(self, kind: str, name: str) -> Any:
        """The object, or None."""
        return self._call("GET", kind, name, absent_ok=True)

    def select(self, kind: str, label: str, value: str) -> list[Any]:
        return self._call("GET", kind, labelSelector=f"{label}={value}")["items"]

    def create(self, kind: str, manifest: dict[str, Any]) -> Any:
        return self._call("POST", kind, body=manifest)

    def apply(self, kind: str, manifest: dict[str, Any]) -> Any:
        """Server-side apply: fields that we no longer set go, and those of others stay."""
        options: Any = {"fieldManager": "towerline", "force": "true", "fieldValidation": "Strict"}
        return self._call("PATCH", kind, manifest["metadata"]["name"], manifest, **options)

    def delete(self, kind: str, name: str) -> None:
        self._call("DELETE", kind, name, absent_ok=True)

    def _call(
        self,
        method: str,
        kind: str,
        name: str = "",
        body: Any = None,
        absent_ok: bool = False,
        **query: str,
    ) -> Any:
        content_type = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        try:
            response = self._client.call_api(
                f"/{_GROUPS[kind]}/namespaces/{{namespace}}/{kind}" + ("/{name}" if name else ""),
                method,
                {"namespace": self.name, "name": name},
                list(query.items()),
                {"Accept": "application/json", "Content-Type": content_type},
                body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _return_http_data_only=True,
                _request_timeout=_TIMEOUT_SECONDS,
            )
            return json.loads(response.data)
        except HTTPError as error:
            raise UnreachableError(f"{self.host} cannot be reached: {error}") from None
        except client.ApiException as error:
            status = _status_of(error)
            if error.status == 404 and not status.get("details"):  # The kind itself is unknown.
                raise TowerlineError(f"{self.host}: has no {kind}; is KServe installed?") from None
            if error.status == 404 and absent_ok:
                return None
            is_transient = error.status == 429 or error.status >= 500
            message = f"{self.host} answered {error.status}: {status.get('message', error.reason)}"
            raise (UnreachableError if is_transient else TowerlineError)(message) from None


def _status_of(error: client.ApiException) -> dict[str, Any]:
    try:
        return dict(json.loads(error.body))
    except TypeError, ValueError:
        return {}
