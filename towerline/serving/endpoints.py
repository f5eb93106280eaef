"""The requests for lists: each is admitted, checked, answered and counted."""

import hmac
import time
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from towerline.errors import TowerlineError
from towerline.serving import messages
from towerline.serving.batching import Batcher
from towerline.serving.live import LiveModel, Loaded
from towerline.serving.monitor import Monitor
from towerline.serving.questions import cheap_query, jobs_of
from towerline.serving.workers import Workers

_LONGEST_MESSAGE = 300


class Endpoints:
    def __init__(self, model: LiveModel, monitor: Monitor, token: str | None) -> None:
        self._model, self._monitor, self._token = model, monitor, token
        self._batcher, self._workers = Batcher(), Workers()

    async def recommend(self, request: Request) -> Response:
        """A list for a known user, with or without fresh events, or for an anonymous one."""
        return await self._respond(request, "recommend", messages.RecommendRequest)

    async def similar(self, request: Request) -> Response:
        """Items to take in place of one item."""
        return await self._respond(request, "similar", messages.SimilarRequest)

    async def together(self, request: Request) -> Response:
        """Items to go with a basket."""
        return await self._respond(request, "together", messages.TogetherRequest)

    async def rerank(self, request: Request) -> Response:
        """Every given item, in one user's order."""
        return await self._respond(request, "rerank", messages.RerankRequest)

    async def predict(self, request: Request) -> Response:
        """A list for each instance, in the format of Vertex AI and of KServe's v1 protocol."""
        return await self._respond(request, "predict", messages.PredictRequest)

    def admit(self, request: Request) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
        if scheme.lower() != "bearer" or not right:
            message = "Authorization: the bearer token is missing or wrong"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def loaded(self) -> Loaded:
        if not self._model.current:
            raise HTTPException(503, "the model is still loading", {"Retry-After": "1"})
        return self._model.current

    async def _respond(self, request: Request, route: str, kind: type[BaseModel]) -> Response:
        started, status = time.perf_counter(), 500
        try:
            self.admit(request)
            body = _checked(kind, await _read(request))
            loaded = self.loaded()
            try:
                if cheap := cheap_query(loaded.retriever, body):
                    lists = [await self._batcher.answer(loaded.retriever, *cheap)]
                else:
                    jobs = jobs_of(loaded.retriever, body)
                    size = len(getattr(body, "instances", [body]))
                    lists = await self._workers.run(jobs, size, request)
            except TowerlineError as error:
                raise HTTPException(422, _brief(str(error))) from None
            for one in lists:
                self._monitor.lists.labels("personal" if one.personal else "fallback").inc()
            answers = [one.as_dict() for one in lists]
            content, status = {"predictions": answers} if route == "predict" else answers[0], 200
            return as_json(content, headers={"X-Model-Version": loaded.version})
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self._monitor.requests.labels(route, status).observe(time.perf_counter() - started)


def as_json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


async def _read(request: Request) -> bytes:
    too_large = f"body: larger than {messages.MOST_BYTES:,} bytes"
    if int(request.headers.get("content-length", 0)) > messages.MOST_BYTES:
        raise HTTPException(413, too_large)
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > messages.MOST_BYTES:
                raise HTTPException(413, too_large)
    except ClientDisconnect:
        raise HTTPException(400, "body: cut short") from None
    return bytes(content)


def _checked[Body: BaseModel](kind: type[Body], content: bytes) -> Body:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        field = ".".join(map(str, fault["loc"])) or "body"
        message = f"{field}: {fault['msg'].removeprefix('Value error, ')}"
        raise HTTPException(
            400 if fault["type"] == "json_invalid" else 422, _brief(message)
        ) from None


def _brief(message: str) -> str:
    """Messages quote what was sent, which may be long."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"
