"""The requests for lists: each is admitted, checked, answered and counted."""

import hmac
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from towerline.errors import TowerlineError
from towerline.retrieval import Query, Recommendations, Retriever
from towerline.serving import messages
from towerline.serving.batching import Batcher
from towerline.serving.live import LiveModel, Loaded
from towerline.serving.monitor import Monitor
from towerline.serving.workers import Workers

_LONGEST_MESSAGE = 300
_MOST_ITEMS_IN_A_CHEAP_QUERY = 100
_INSTANCES_PER_TURN = 50


class Endpoints:
    def __init__(self, model: LiveModel, monitor: Monitor, token: str | None) -> None:
        self._model, self._monitor, self._token = model, monitor, token
        self._batcher, self._workers = Batcher(), Workers()

    async def recommend(self, request: Request) -> Response:
        """A list for a known user, with or without fresh events, or for an anonymous one."""
        return await self._respond(request, "recommend", messages.RecommendRequest, _recommend)

    async def similar(self, request: Request) -> Response:
        """The items nearest to one item."""
        return await self._respond(request, "similar", messages.SimilarRequest, _similar)

    async def predict(self, request: Request) -> Response:
        """A list for each instance, in the format of Vertex AI and of KServe's v1 protocol."""
        return await self._respond(request, "predict", messages.PredictRequest, _predict)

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

    async def _respond[Body: BaseModel](
        self,
        request: Request,
        route: str,
        kind: type[Body],
        answer: Callable[[Retriever, Body], list[Recommendations]],
    ) -> Response:
        started, status = time.perf_counter(), 500
        try:
            self.admit(request)
            body = _checked(kind, await _read(request))
            loaded = self.loaded()
            try:
                if cheap := _cheap_query(body):
                    query, only = cheap
                    lists = [await self._batcher.answer(loaded.retriever, query, only.k, only.seen)]
                else:
                    jobs = [partial(answer, loaded.retriever, part) for part in _parts(body)]
                    size = len(getattr(body, "instances", [body]))
                    lists = await self._workers.run(jobs, size, request)
            except TowerlineError as error:
                raise HTTPException(422, _brief(str(error))) from None
            for one in lists:
                self._monitor.lists.labels("personal" if one.personal else "fallback").inc()
            content, status = {"predictions": lists} if route == "predict" else lists[0], 200
            return as_json(content, headers={"X-Model-Version": loaded.version})
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self._monitor.requests.labels(route, status).observe(time.perf_counter() - started)


def as_json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def _recommend(retriever: Retriever, body: messages.RecommendRequest) -> list[Recommendations]:
    return retriever.answer([body], body.k, body)


def _similar(retriever: Retriever, body: messages.SimilarRequest) -> list[Recommendations]:
    return retriever.answer_similar([body.item], body.k, body)


def _predict(retriever: Retriever, body: messages.PredictRequest) -> list[Recommendations]:
    only = body.parameters or messages.Parameters()
    queries = [one for one in body.instances if one.item is None]
    items = [one.item for one in body.instances if one.item is not None]
    for_users = iter(retriever.answer(queries, only.k, only) if queries else [])
    for_items = iter(retriever.answer_similar(items, only.k, only) if items else [])
    return [next(for_users if one.item is None else for_items) for one in body.instances]


def _parts[Body: BaseModel](body: Body) -> list[Body]:
    """A batch in parts, between which other requests get a turn."""
    if not isinstance(body, messages.PredictRequest):
        return [body]
    starts = range(0, len(body.instances), _INSTANCES_PER_TURN)
    parts = (body.instances[start : start + _INSTANCES_PER_TURN] for start in starts)
    return [body.model_copy(update={"instances": part}) for part in parts]


def _cheap_query(body: BaseModel) -> tuple[Query, messages.Parameters] | None:
    """A single short, unfiltered list takes less time than handing it to a thread would."""
    query: Query
    only: messages.Parameters
    if isinstance(body, messages.RecommendRequest):
        query = only = body
    elif isinstance(body, messages.PredictRequest) and len(body.instances) == 1:
        if body.instances[0].item is not None:
            return None
        query, only = body.instances[0], body.parameters or messages.Parameters()
    else:
        return None
    is_filtered = only.where or only.allow is not None or only.deny
    is_short = max(only.k, len(query.history)) <= _MOST_ITEMS_IN_A_CHEAP_QUERY
    return (query, only) if is_short and not is_filtered else None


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
