"""The routes, and their OpenAPI description."""

import os
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

import towerline
from towerline.retrieval import Recommendations
from towerline.serving import messages
from towerline.serving.endpoints import Endpoints, as_json
from towerline.serving.live import LiveModel
from towerline.serving.monitor import Monitor

_REFERENCE = "#/components/schemas/{model}"


def create_app(model: LiveModel, monitor: Monitor, name: str, token: str | None) -> FastAPI:
    """Health, readiness and the docs are open. With a token, everything else needs it."""
    app = FastAPI(title="Towerline", version=towerline.__version__, redoc_url=None)
    endpoints = Endpoints(model, monitor, token)
    predict = endpoints.predict, messages.PredictRequest, messages.PredictResponse
    posts: dict[str, tuple[Any, type[BaseModel], type]] = {
        "/recommend": (endpoints.recommend, messages.RecommendRequest, Recommendations),
        "/similar": (endpoints.similar, messages.SimilarRequest, Recommendations),
        "/together": (endpoints.together, messages.TogetherRequest, Recommendations),
        "/rerank": (endpoints.rerank, messages.RerankRequest, Recommendations),
        f"/v1/models/{name}:predict": predict,
        os.environ.get("AIP_PREDICT_ROUTE") or "/predict": predict,
    }
    for path, (endpoint, body, response) in posts.items():
        app.post(
            path,
            response_model=response,
            responses={"4XX": {"model": messages.Failure}},
            openapi_extra=_operation(body, secured=token is not None),
        )(endpoint)

    @app.get("/", include_in_schema=False)  # KServe's client asks here.
    @app.get("/health")
    async def health() -> dict[str, str]:
        """200 for as long as the process answers."""
        return {"status": "alive"}

    async def ready() -> Response:
        """The version being served. No request is answered before there is one."""
        return as_json({"name": name, "ready": True, "version": endpoints.loaded().version})

    for path in ("/ready", f"/v1/models/{name}"):
        app.get(path)(ready)
    if path := os.environ.get("AIP_HEALTH_ROUTE", ""):
        app.get(path, include_in_schema=False)(ready)

    @app.get("/v1/models")
    async def models() -> dict[str, list[str]]:
        return {"models": [name]}

    @app.get("/metrics", response_class=Response)
    def metrics(request: Request) -> Response:
        """In Prometheus's text format, over all workers."""
        endpoints.admit(request)
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return as_json({"error": error.detail}, error.status_code, error.headers)

    _describe_bodies(app, {body for _, body, _ in posts.values()})
    return app


def _operation(body: type[BaseModel], secured: bool) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=body.__name__)}}}
    operation = {"requestBody": {"required": True, "content": content}}
    return {**operation, "security": [{"bearer": []}]} if secured else operation


def _describe_bodies(app: FastAPI, bodies: set[type[BaseModel]]) -> None:
    """Endpoints read their own bodies, to stop at the size limit, so FastAPI does not see them."""
    _, schemas = models_json_schema(
        [(body, "validation") for body in bodies], ref_template=_REFERENCE
    )
    components = app.openapi()["components"]
    components["schemas"].update(schemas["$defs"])
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
