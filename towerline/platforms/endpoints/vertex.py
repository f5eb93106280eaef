"""An endpoint on Vertex AI, with one deployment of one Model: the server's container."""

from functools import cached_property
from typing import Any

from google.api_core.exceptions import NotFound
from google.cloud import aiplatform_v1 as api
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.json_format import MessageToDict

from towerline.errors import TowerlineError
from towerline.jobs.vertex_api import (
    TIMEOUT_SECONDS,
    connection,
    encryption_spec,
    parent_of,
    translate_errors,
)
from towerline.platforms.endpoints.base import (
    COMMAND,
    OWNER_LABEL,
    PORT,
    Deployed,
    Endpoint,
    digest,
    literal,
)
from towerline.platforms.endpoints.vertex_operations import Operations

# Cores and GB, cheapest first.
_MACHINES = {
    f"e2-{kind}-{cores}": (cores, cores * gb_per_core)
    for cores in (2, 4, 8, 16, 32)
    for kind, gb_per_core in (("standard", 4), ("highmem", 8))
    if (kind, cores) != ("highmem", 32)
}
_NEW_DEPLOYMENT = "0"


class VertexEndpoint(Endpoint):
    """Callers need Google's login. The endpoint joins no network, where they would need none."""

    root_schemes = ("gs://",)

    def request(self) -> dict[str, Any]:
        messages: dict[str, Any] = {
            "endpoint": api.Endpoint(**self._description()),
            "model": self._model(),
            "deployedModel": self._deployment(),
        }
        return {name: MessageToDict(type(one).pb(one)) for name, one in messages.items()}

    def deploy(self) -> Deployed:
        title = f"{self.name}-{digest(self.request())}"
        with translate_errors():
            endpoint = self._settled_endpoint() or self._create_endpoint()
            self._update_endpoint(endpoint)
            if not (current := _serving(endpoint, title)):
                current = self._add_deployment(title)
            # A deployment bills even when it gets no traffic.
            self._undeploy_all_but(current)
            self._delete_unused_models()
        address = f"https://{self.platform.region}-aiplatform.googleapis.com"
        return Deployed(f"{address}/v1/{self._path}:predict", "gcloud auth print-access-token")

    def delete(self) -> bool:
        with translate_errors():
            if endpoint := self._settled_endpoint():
                self._undeploy_all_but(None)
                deletion = self._endpoints.delete_endpoint(name=self._path, timeout=TIMEOUT_SECONDS)
                self._operations.finish(deletion)
            return bool(self._delete_unused_models() or endpoint)

    def _description(self) -> dict[str, Any]:
        encryption = encryption_spec(self.platform)
        return {"display_name": self.name, "labels": self.labels, "encryption_spec": encryption}

    def _model(self) -> api.Model:
        """It has no artifact, which Vertex would copy: the server reads the root itself."""
        container = api.ModelContainerSpec(
            image_uri=self.platform.required("image"),
            command=COMMAND,
            args=self.arguments(),
            env=[{"name": k, "value": literal(v)} for k, v in self.platform.env.items()],
            ports=[{"container_port": PORT}],
            health_route="/ready",
            predict_route="/predict",
        )
        return api.Model(container_spec=container, **self._description())

    def _deployment(self, **names: str) -> api.DeployedModel:
        if not self.service_account:
            raise TowerlineError(
                "--service-account is missing; without one, Vertex's container cannot read the root"
            )
        resources = api.DedicatedResources(
            machine_spec={"machine_type": self._machine()},
            min_replica_count=self.settings.replicas,
            max_replica_count=self.settings.most_replicas,
        )
        return api.DeployedModel(
            dedicated_resources=resources, service_account=self.service_account, **names
        )

    def _machine(self) -> str:
        for name, (cores, memory_gb) in _MACHINES.items():
            if cores >= self.settings.workers and memory_gb >= self.settings.memory_gb:
                return name
        most = max(memory_gb for _, memory_gb in _MACHINES.values())
        raise TowerlineError(f"deploy.memory_gb: on Vertex it is at most {most}")

    def _stored_endpoint(self) -> api.Endpoint | None:
        try:
            endpoint = self._endpoints.get_endpoint(name=self._path, timeout=TIMEOUT_SECONDS)
        except NotFound:
            return None
        self.require_ours(f"the endpoint {self._path}", endpoint.labels)
        return endpoint

    def _settled_endpoint(self) -> api.Endpoint | None:
        if not self._stored_endpoint():
            return None
        self._operations.settle(self._path, self.say)
        return self._stored_endpoint()

    def _update_endpoint(self, stored: api.Endpoint) -> None:
        if stored.encryption_spec.kms_key_name != (self.platform.encryption_key or ""):
            raise TowerlineError(
                f"platform.encryption_key: {self._path} was made with another key, or none, and "
                "cannot change it; take it down with --delete, or give another --name"
            )
        if (labels := dict(stored.labels) | self.labels) != dict(stored.labels):
            self._endpoints.update_endpoint(
                endpoint=api.Endpoint(name=self._path, labels=labels),
                update_mask=FieldMask(paths=["labels"]),
                timeout=TIMEOUT_SECONDS,
            )

    def _create_endpoint(self) -> api.Endpoint:
        self.say(f"Creating the endpoint {self._path}.")
        creation = self._endpoints.create_endpoint(
            parent=parent_of(self.platform),
            endpoint=api.Endpoint(**self._description()),
            endpoint_id=self.name,
            timeout=TIMEOUT_SECONDS,
        )
        self._operations.finish(creation)
        return self._endpoints.get_endpoint(name=self._path, timeout=TIMEOUT_SECONDS)

    def _add_deployment(self, title: str) -> str:
        """Traffic moves only once the new deployment is healthy."""
        self.say("Uploading and deploying the server, which takes many minutes.")
        upload = self._models.upload_model(
            parent=parent_of(self.platform), model=self._model(), timeout=TIMEOUT_SECONDS
        )
        model = api.UploadModelResponse.deserialize(self._operations.finish(upload)).model
        deployment = self._endpoints.deploy_model(
            endpoint=self._path,
            deployed_model=self._deployment(model=model, display_name=title),
            traffic_split={_NEW_DEPLOYMENT: 100},
            timeout=TIMEOUT_SECONDS,
        )
        return api.DeployModelResponse.deserialize(
            self._operations.finish(deployment)
        ).deployed_model.id

    def _undeploy_all_but(self, kept: str | None) -> None:
        endpoint = self._endpoints.get_endpoint(name=self._path, timeout=TIMEOUT_SECONDS)
        ids = [deployment.id for deployment in endpoint.deployed_models]
        ids.sort(key=lambda each: endpoint.traffic_split.get(each, 0))
        # Vertex refuses to undeploy what has traffic, unless it is the last.
        survivor = kept or next(reversed(ids), None)
        for old in (each for each in ids if each != kept):
            self.say(f"Removing the deployment {old}.")
            removal = self._endpoints.undeploy_model(
                endpoint=self._path,
                deployed_model_id=old,
                traffic_split={survivor: 100} if survivor and survivor != old else None,
                timeout=TIMEOUT_SECONDS,
            )
            self._operations.finish(removal)

    def _delete_unused_models(self) -> int:
        request = {
            "parent": parent_of(self.platform),
            "filter": f'labels.{OWNER_LABEL}="{self.name}"',
        }
        models = self._models.list_models(request, timeout=TIMEOUT_SECONDS)
        unused = [model.name for model in models if not model.deployed_models]
        for name in unused:
            self._operations.finish(self._models.delete_model(name=name, timeout=TIMEOUT_SECONDS))
        return len(unused)

    @property
    def _path(self) -> str:
        return f"{parent_of(self.platform)}/endpoints/{self.name}"

    @cached_property
    def _operations(self) -> Operations:
        return Operations(self.platform)

    @cached_property
    def _endpoints(self) -> api.EndpointServiceClient:
        return api.EndpointServiceClient(**connection(self.platform))

    @cached_property
    def _models(self) -> api.ModelServiceClient:
        return api.ModelServiceClient(**connection(self.platform))


def _serving(endpoint: api.Endpoint, title: str) -> str | None:
    """The id of a deployment with this title that gets traffic."""
    for deployment in endpoint.deployed_models:
        if deployment.display_name == title and endpoint.traffic_split.get(deployment.id):
            return deployment.id
    return None
