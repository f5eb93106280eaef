"""A loopback stand-in for Vertex's endpoints and models.

Requests must parse as Vertex's own protos, and meet the rules that those document. Every change is
a long-running operation, which takes effect when it has been polled twice.
"""

import re

from google.cloud import aiplatform_v1 as api
from google.protobuf.json_format import ParseDict

from tests.platforms.servers import Platform

# Vertex takes a project's id, and answers with its number.
PARENT = "projects/123/locations/europe-west4"
EMPTY = {"@type": "type.googleapis.com/google.protobuf.Empty"}
MACHINE = r"e2-standard-(2|4|8|16|32)|e2-highmem-(2|4|8|16)"


def typed(kind, fields):
    return {"@type": f"type.googleapis.com/google.cloud.aiplatform.v1.{kind}", **fields}


def check(body, kind):
    ParseDict(body, kind.pb()())
    for key, value in body.get("labels", {}).items():
        assert re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}")


class VertexEndpoints(Platform):
    def __init__(self):
        super().__init__()
        handler = self.server.RequestHandlerClass
        handler.do_PATCH = handler.do_POST
        self.endpoints, self.models, self.operations, self.effects = {}, {}, {}, {}
        self.broken_image = "broken"
        self.stop_after = None
        """After so many more requests, all are refused, as if the caller had been killed."""

    def answer(self, method, path, body):
        if self.stop_after is not None:
            self.stop_after -= 1
            if self.stop_after < 0:
                return 403, {"error": {"code": 403, "message": "interrupted"}}
        return super().answer(method, path, body)

    def deployments(self):
        return [one for each in self.endpoints.values() for one in each["deployedModels"]]

    def begin(self, resource, effect):
        is_busy = any(name.startswith(f"{resource}/operations/") for name in self.effects)
        assert not is_busy, "there are other operations running"
        name = f"{resource}/operations/{next(self.ids)}"
        self.effects[name] = [effect, None]
        return self.operations.setdefault(name, {"name": name})

    def advance(self, name):
        if name in self.effects and (effect := self.effects[name].pop()):
            del self.effects[name]
            outcome = effect()
            self.operations[name] |= {"done": True, **outcome}

    def finish_uploads(self):
        """They end by themselves, long before a later deployment does."""
        for name in 2 * [name for name in self.effects if "/models/" in name]:
            self.advance(name)

    def get_operation(self, body, query, name):
        """GET /v1/(.+/operations/[0-9]+)"""
        self.advance(name)
        return self.operations[name]

    def list_operations(self, body, query, key):
        """GET /v1/.+/endpoints/([^/]+)/operations"""
        self.finish_uploads()
        found = [one for name, one in self.operations.items() if f"/endpoints/{key}/" in name]
        return paged("operations", found, query)

    def get_endpoint(self, body, query, key):
        """GET /v1/projects/shop/locations/europe-west4/endpoints/([^/]+)"""
        return self.endpoints.get(key, 404)

    def create_endpoint(self, body, query):
        """POST /v1/projects/shop/locations/europe-west4/endpoints"""
        check(body, api.Endpoint)
        key = query["endpointId"]
        assert body["displayName"] and re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", key)
        if key in self.endpoints:
            return 409
        name = f"{PARENT}/endpoints/{key}"
        self.endpoints[key] = body | {"name": name, "deployedModels": [], "trafficSplit": {}}
        return self.begin(name, lambda: {"response": typed("Endpoint", {"name": name})})

    def update_endpoint(self, body, query, key):
        """PATCH /v1/.+/endpoints/([^/]+)"""
        check(body, api.Endpoint)
        assert query["updateMask"] == "labels"
        self.endpoints[key]["labels"] = body["labels"]
        return self.endpoints[key]

    def delete_endpoint(self, body, query, key):
        """DELETE /v1/.+/endpoints/([^/]+)"""
        assert not self.endpoints[key]["deployedModels"]
        return self.begin(
            self.endpoints[key]["name"], lambda: self.endpoints.pop(key) and {"response": EMPTY}
        )

    def deploy(self, body, query, key):
        """POST /v1/.+/endpoints/([^/]+):deployModel"""
        check(body, api.DeployModelRequest)
        endpoint, wanted, split = self.endpoints[key], body["deployedModel"], body["trafficSplit"]
        resources, model = wanted["dedicatedResources"], self.models[wanted["model"]]
        assert re.fullmatch(MACHINE, resources["machineSpec"]["machineType"])
        assert 1 <= resources["minReplicaCount"] <= resources["maxReplicaCount"]
        assert sum(split.values()) == 100

        def effect():
            if self.broken_image in model["containerSpec"]["imageUri"]:
                return {"error": {"code": 9, "message": "Model server exited unexpectedly"}}
            deployed = wanted | {"id": str(next(self.ids))}
            endpoint["deployedModels"].append(deployed)
            endpoint["trafficSplit"] = {
                deployed["id"] if each == "0" else each: share for each, share in split.items()
            }
            return {"response": typed("DeployModelResponse", {"deployedModel": deployed})}

        return self.begin(endpoint["name"], effect)

    def undeploy(self, body, query, key):
        """POST /v1/.+/endpoints/([^/]+):undeployModel"""
        check(body, api.UndeployModelRequest)
        endpoint = self.endpoints[key]
        others = [one for one in endpoint["deployedModels"] if one["id"] != body["deployedModelId"]]
        assert len(others) == len(endpoint["deployedModels"]) - 1
        split = (body.get("trafficSplit") or endpoint["trafficSplit"]) if others else {}
        assert set(split) <= {one["id"] for one in others}, "it still has traffic"

        def effect():
            endpoint.update(deployedModels=others, trafficSplit=split)
            return {"response": typed("UndeployModelResponse", {})}

        return self.begin(endpoint["name"], effect)

    def upload(self, body, query):
        """POST /v1/projects/shop/locations/europe-west4/models:upload"""
        check(body, api.UploadModelRequest)
        check(model := body["model"], api.Model)
        assert model["displayName"] and model["containerSpec"]["imageUri"]
        name = f"{PARENT}/models/{next(self.ids)}"

        def effect():
            self.models[name] = model | {"name": name}
            return {"response": typed("UploadModelResponse", {"model": name})}

        return self.begin(name, effect)

    def list_models(self, body, query):
        """GET /v1/projects/shop/locations/europe-west4/models"""
        key, value = re.fullmatch(r'labels\.(\w+)="(.*)"', query["filter"]).groups()
        found = [
            model | {"deployedModels": self.references(name)}
            for name, model in self.models.items()
            if model.get("labels", {}).get(key) == value
        ]
        return paged("models", found, query)

    def delete_model(self, body, query, name):
        """DELETE /v1/(.+/models/[0-9]+)"""
        assert not self.references(name), "it is deployed"
        del self.models[name]
        return {"name": f"{name}/operations/0", "done": True, "response": EMPTY}

    def references(self, model):
        return [{"deployedModelId": d["id"]} for d in self.deployments() if d["model"] == model]


def paged(field, found, query):
    start = int(query.get("pageToken") or 0)
    return {
        field: found[start : start + 2],
        "nextPageToken": str(start + 2) * bool(found[start + 2 :]),
    }
