"""KServe's part, played on a real Kubernetes API server: its resource, and its controller."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kubernetes import client as api

GROUP, VERSION, PLURAL = "serving.kserve.io", "v1beta1", "inferenceservices"
POD_LABEL = "serving.kserve.io/inferenceservice"

_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _array(items):
    return {"type": "array", "items": items}


def _object(**fields):
    return {"type": "object", "properties": fields}


# KServe's containers are Kubernetes' own, so they are validated when the pods are made. The fields
# here are those of them that Knative allows as well.
_CONTAINER = _object(
    **dict.fromkeys(["name", "image", "terminationMessagePolicy"], _TEXT),
    **dict.fromkeys(["command", "args"], _array(_TEXT)),
    **dict.fromkeys(["env", "ports"], _array(_ANYTHING)),
    **dict.fromkeys(["resources", "readinessProbe", "livenessProbe", "securityContext"], _ANYTHING),
)
_PREDICTOR = _object(
    minReplicas=_INTEGER,
    maxReplicas=_INTEGER,
    serviceAccountName=_TEXT,
    labels=_TEXTS,
    containers=_array(_CONTAINER),
)
_SCHEMA = _object(spec=_object(predictor=_PREDICTOR), status=_ANYTHING)
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{PLURAL}.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "InferenceService", "plural": PLURAL},
        "versions": [
            {
                "name": VERSION,
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": _SCHEMA},
            }
        ],
    },
}


class KServe:
    """Makes a service's pods, and reports on them as a kubelet would. Old pods stay, and a service
    that was once ready goes on saying so, as happens during a rollout.
    """

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.core, self.custom = (
            api.CoreV1Api(cluster.client()),
            api.CustomObjectsApi(cluster.client()),
        )
        self.container_status = {"ready": True, "state": {"running": {}}}
        """What becomes of the containers of new pods."""
        self.pods = {}

    def services(self):
        return self.custom.list_namespaced_custom_object(GROUP, VERSION, self.namespace, PLURAL)[
            "items"
        ]

    def secrets(self):
        found = self.core.list_namespaced_secret(self.namespace).items
        return {secret.metadata.name: secret.data for secret in found}

    @contextmanager
    def controlling(self):
        stop = threading.Event()

        def control():
            while not stop.wait(0.02):
                for service in self.services():
                    self._reconcile(service)

        with ThreadPoolExecutor(1) as pool:
            controller = pool.submit(control)
            try:
                yield
            finally:
                stop.set()
                controller.result()

    def _reconcile(self, service):
        name, predictor = service["metadata"]["name"], service["spec"]["predictor"]
        is_ready = self.container_status["ready"]
        ready = {"type": "Ready", "status": str(is_ready), "message": "no node has room"}
        template = json.dumps([predictor.get(key) for key in ("labels", "containers")])
        pods = self.pods.setdefault(template, [])
        while len(pods) < predictor["minReplicas"]:
            pod_name = f"{name}-predictor-{len(self.pods)}-{len(pods)}"
            labels = service["metadata"]["labels"] | predictor["labels"] | {POD_LABEL: name}
            spec = {key: predictor.get(key) for key in ("containers", "serviceAccountName")}
            metadata = {"name": pod_name, "labels": labels}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            pods.append(self.cluster.apply(pod, self.namespace))
            identity = {"name": "kserve-container", "image": "a", "imageID": "a", "restartCount": 0}
            status = {
                "conditions": [ready],
                "containerStatuses": [identity | self.container_status],
            }
            self.core.patch_namespaced_pod_status(pod_name, self.namespace, {"status": status})
        if is_ready and "status" not in service:
            status = {"conditions": [ready], "url": f"http://{name}.{self.namespace}.example.com"}
            self.custom.patch_namespaced_custom_object_status(
                GROUP, VERSION, self.namespace, PLURAL, name, {"status": status}
            )
