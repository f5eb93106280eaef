import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import jsonschema
import pytest
from typer.testing import CliRunner

from tests.buckets import moto_bucket
from tests.retrieval.shop import GLUTTON_LACKS, USERS, event_table, item_table
from tests.serving.asking import accepts_connections, connect, metric, wait_until
from towerline import Retriever, TowerlineError
from towerline.cli import app
from towerline.registry import Registry
from towerline.retrieval import Query
from towerline.retrieval.answering import Answerer
from towerline.serving import Server
from towerline.serving.batching import Batcher
from towerline.serving.messages import Parameters
from towerline.storage.locations import open_storage


@contextmanager
def serving(model, wait=True, **options):
    server = Server(str(model), port=0, poll=0.02, **options)
    with ThreadPoolExecutor(1) as pool, connect(server.url) as client:
        running = pool.submit(server.run)
        try:
            wait_until(lambda: not wait or running.done() or accepts_connections(server.url))
            yield client
        finally:
            server.stop()
            running.result()


@pytest.fixture(scope="module")
def client(shop, tmp_path_factory):
    with serving(shop.publish(tmp_path_factory.mktemp("served") / "root", "v1")) as client:
        yield client


def test_overload_is_refused_and_batches_stop_when_their_callers_hang_up(
    shop, tmp_path, monkeypatch
):
    answer, proceed, answered = Answerer.recommend, threading.Event(), []

    def held_up(retriever, queries, *rest):
        if len(queries) > 1:
            answered.append(len(queries))
            proceed.wait(60)
        return answer(retriever, queries, *rest)

    body = json.dumps({"instances": ["u20"] * 1_000})
    head = f"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: {len(body)}\r\n\r\n"
    with serving(shop.publish(tmp_path / "root", "v1")) as client:
        monkeypatch.setattr(Answerer, "recommend", held_up)
        address = client.base_url.host, client.base_url.port
        callers = [socket.create_connection(address) for _ in range(45)]
        for caller in callers:
            caller.sendall((head + body).encode())
        wait_until(lambda: metric(client, "towerline_request_seconds_count", status="503") == 40)
        assert client.get("/health").status_code == 200
        assert client.post("/recommend", json={"user": "u20"}).status_code == 200
        for caller in callers:
            caller.close()
        client.get("/health")
        proceed.set()
        wait_until(lambda: metric(client, "towerline_request_seconds_count", status="499") == 5)
        assert sum(answered) <= 500
        lists = client.post("/predict", json={"instances": USERS}).json()["predictions"]
        assert lists == [one.as_dict() for one in shop.retriever.recommend(USERS)]


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ({"user": "007"}, {}),
        ({"user": 9007199254740993}, {"k": 5000}),
        ({"user": "nobody"}, {"deny": ["i20"], "where": ["price<50"]}),
        ({"user": "glutton"}, {"seen": "allow", "allow": ["i20", "i21"]}),
        ({"user": "u20", "history": ["i31", {"item": "i33", "type": "buy"}]}, {"k": 3}),
        ({"features": {"country": "FR", "age": 30}, "context": {"device": "laptop"}}, {}),
    ],
)
def test_every_route_gives_the_list_that_python_gives(client, retriever, query, options):
    wanted = retriever.recommend(Query(**query), **options).as_dict()
    response = client.post("/recommend", json=query | options)
    assert response.json() == wanted
    assert response.headers["x-model-version"] == "v1"
    for route in ("/predict", "/v1/models/towerline:predict"):
        body = {"instances": [query, query], "parameters": options}
        assert client.post(route, json=body).json() == {"predictions": [wanted, wanted]}


def test_queries_that_arrive_together_share_a_call_and_keep_their_own_answers(
    retriever, monkeypatch
):
    sizes, answer = [], Answerer.recommend
    queries = [Query(user=user, history=[f"i{20 + n}"]) for n, user in enumerate(USERS[:6])]
    wanted = [*retriever.recommend(queries[:4], 3), *retriever.recommend(queries[4:], 5)]

    def counted(retriever, queries, *rest):
        sizes.append(len(queries))
        return answer(retriever, queries, *rest)

    async def ask_at_once(asked):
        batcher = Batcher()
        calls = (batcher.answer(retriever, query, Parameters(k=k)) for query, k in asked)
        return await asyncio.gather(*calls, return_exceptions=True)

    monkeypatch.setattr(Answerer, "recommend", counted)
    asked = list(zip(queries, [3, 3, 3, 3, 5, 5], strict=True))
    assert asyncio.run(ask_at_once(asked)) == wanted
    assert sizes == [4, 2]
    *sound, mistaken = asyncio.run(ask_at_once([*asked, (Query(context={"x": 1}), 3)]))
    assert sound == wanted
    assert isinstance(mistaken, TowerlineError)


def test_a_batch_may_mix_ids_queries_and_items(client, retriever):
    body = {"instances": [*USERS, {"item": "i20"}, {"user": "glutton"}]}
    *users, similar, glutton = client.post("/predict", json=body).json()["predictions"]
    assert users == [one.as_dict() for one in retriever.recommend(USERS)]
    assert similar == retriever.similar("i20").as_dict()
    assert similar == client.post("/similar", json={"item": "i20"}).json()
    assert sorted(glutton["items"]) == GLUTTON_LACKS


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/recommend", {"user": 1.5}, "user"),
        ("/recommend", {"usr": "u20"}, "nearest is 'user'"),
        ("/recommend", {"k": 0}, "k:"),
        ("/recommend", {"k": 10**6}, "k:"),
        ("/recommend", {"history": ["i20", None]}, "history.1"),
        ("/recommend", {"allow": [[]] * 100_000}, "allow.0"),
        ("/recommend", {"where": ["price<" + "x" * 100_000]}, "where: price"),
        ("/recommend", {"where": ["price<1"] * 33}, "where"),
        ("/recommend", {"context": {"weather": "wet"}}, "context"),
        ("/recommend", {"features": {"age": [1]}}, "features.age"),
        ("/recommend", {"features": {"country": {}}}, "features.country"),
        ("/recommend", [], "body"),
        ("/similar", {}, "item"),
        ("/predict", {"instances": []}, "instances"),
        ("/predict", {"instances": ["u20"] * 1001}, "instances"),
        ("/predict", {"instances": ["u20"] * 1000, "parameters": {"k": 101}}, "instances"),
        ("/predict", {"instances": [{"item": "i20", "user": "u20"}]}, "instances.0"),
        ("/predict", {"instances": ["u20"], "parameters": {"k": "many"}}, "parameters.k"),
    ],
)
def test_a_malformed_request_gets_a_short_422_that_names_the_field(client, route, body, named):
    response = client.post(route, json=body)
    assert response.status_code == 422
    assert named in response.json()["error"]
    assert len(response.content) < 500


def test_broken_and_oversized_bodies_are_refused(client):
    for content, status in [
        (b'{"user": ', 400),
        (b"\xff", 400),
        (b"[" * 5000, 400),
        (b" " * 1_500_001, 413),
        (iter([b" " * 100_000] * 16), 413),
    ]:
        response = client.post("/recommend", content=content)
        assert (response.status_code, response.json()["error"][:5]) == (status, "body:")


def test_health_and_kserves_routes(client):
    assert client.get("/health").status_code == client.get("/docs").status_code == 200
    assert client.get("/").json() == {"status": "alive"}
    assert client.get("/v1/models").json() == {"models": ["towerline"]}
    state = {"name": "towerline", "ready": True, "version": "v1"}
    assert client.get("/ready").json() == client.get("/v1/models/towerline").json() == state
    assert client.post("/v1/models/other:predict", json={}).status_code == 404


def test_the_openapi_document_describes_real_requests_and_responses(client):
    document = client.get("/openapi.json").json()

    def check(value, part):
        jsonschema.validate(value, document | part["content"]["application/json"]["schema"])

    for route, body in {
        "/recommend": {"user": "u20", "history": ["i20", {"item": "i22"}], "k": 2},
        "/predict": {"instances": ["u20", {"item": "i20"}], "parameters": {"where": ["price<9"]}},
    }.items():
        operation = document["paths"][route]["post"]
        check(body, operation["requestBody"])
        check(client.post(route, json=body).json(), operation["responses"]["200"])
        with pytest.raises(jsonschema.ValidationError):
            check(body | {"other": 1}, operation["requestBody"])


def test_metrics_count_requests_and_fallbacks(client):
    def counts():
        refused = metric(client, "towerline_request_seconds_count", route="recommend", status="422")
        return refused, metric(client, "towerline_lists_total", kind="fallback")

    refused, fallbacks = counts()
    client.post("/recommend", json={"k": 0})
    client.post("/predict", json={"instances": ["nobody", "u20", "no one"]})
    assert counts() == (refused + 1, fallbacks + 2)
    assert metric(client, "towerline_model_info", version="v1") == 1


def test_promotions_drop_no_request_and_a_damaged_version_changes_nothing(shop, tmp_path):
    root = shop.publish(tmp_path / "root", "v1")
    larger = shop.retriever.with_items(item_table()[20:21].assign(item="new spade"))
    done = threading.Event()

    def keep_asking(url):
        answers, deadline = set(), time.monotonic() + 240
        with connect(url) as client:
            while not done.wait(0.01) and time.monotonic() < deadline:
                response = client.post("/recommend", json={"user": "u20", "k": 101})
                has_new = "new spade" in response.raise_for_status().json()["items"]
                answers.add((response.headers["x-model-version"], has_new))
        return answers

    with serving(root) as client, ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking, client.base_url)
        try:
            shop.publish(root, "v2", larger)
            wait_until(lambda: client.get("/ready").json()["version"] == "v2")
            damaged = shop.publish(tmp_path / "other", "v3") / "versions/v3"
            (damaged / "serving/index/flat.faiss").write_bytes(b"cut")
            damaged.rename(root / "versions/v3")
            (root / "live.json").write_text('{"format": 1, "version": "v3"}')
            wait_until(lambda: metric(client, "towerline_failed_loads_total"))
            assert client.get("/ready").json()["version"] == "v2"
            Registry(root).promote("v1")
            wait_until(lambda: client.get("/ready").json()["version"] == "v1")
        finally:
            done.set()
        assert asking.result() == {("v1", False), ("v2", True)}


def test_a_root_in_a_bucket_is_followed_and_old_downloads_are_removed(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with moto_bucket() as bucket, serving(shop.publish(f"{bucket}/root", "v1")) as client:
        before = client.post("/recommend", json={"history": ["i20"]}).json()
        shop.publish(f"{bucket}/root", "v2")
        wait_until(lambda: [path.name for path in tmp_path.glob("*/versions/*")] == ["v-v2"])
        response = client.post("/recommend", json={"history": ["i20"]})
        assert (response.headers["x-model-version"], response.json()) == ("v2", before)
    assert not list(tmp_path.glob("towerline-*"))


def test_the_copy_of_a_version_that_vertex_makes_is_served(shop, tmp_path):
    version = shop.publish(tmp_path / "root", "v1") / "versions/v1"
    with moto_bucket() as bucket:
        storage = open_storage(f"{bucket}/artifacts")
        for file in filter(Path.is_file, version.rglob("*")):
            storage.upload(file, file.relative_to(version).as_posix())
        with serving(f"{bucket}/artifacts") as client:
            response = client.post("/recommend", json={"user": "u20"})
    assert response.headers["x-model-version"] == "v1"
    assert response.json() == shop.retriever.recommend("u20").as_dict()


def test_the_age_of_the_data_counts_from_the_newest_event_or_else_from_the_run(
    client, shop, tmp_path, monkeypatch
):
    def data_time(client):
        before = time.time()
        age = metric(client, "towerline_data_age_seconds")
        return before - age, time.time() - age

    # One or two users' stray times do not count.
    newest = sorted(event_table().dropna().groupby("user")["time"].max())[-3]
    earliest, latest = data_time(client)
    assert earliest <= newest <= latest

    untimed = shop.retriever.schema.model_copy(update={"timestamp": None})
    monkeypatch.setattr(Retriever, "schema", untimed)
    root = shop.publish(tmp_path / "root", "v1")
    with serving(root) as other:
        earliest, latest = data_time(other)
        assert earliest <= Registry(root).live().lineage.started.timestamp() <= latest
    with serving(shop.folder) as other:
        assert "towerline_data_age_seconds" not in other.get("/metrics").text


@pytest.mark.parametrize("on_vertex", [False, True])
def test_no_request_is_refused_while_the_model_loads(shop, monkeypatch, on_vertex):
    """Both platforms probe the port: KServe before it sends traffic, Vertex lest it restart."""
    loading, proceed = threading.Event(), threading.Event()
    monkeypatch.setattr(Retriever, "warm_up", lambda self: (loading.set(), proceed.wait(60)))
    route = "/v1/endpoints/1/deployedModels/2" if on_vertex else "/ready"
    if on_vertex:
        monkeypatch.setenv("AIP_HEALTH_ROUTE", route)
    with serving(shop.folder, wait=False) as client:
        url = str(client.base_url)
        assert loading.wait(60)
        assert accepts_connections(url) == on_vertex
        with pytest.raises(httpx.ReadTimeout if on_vertex else httpx.ConnectError):
            client.get(route, timeout=0.2)
        proceed.set()
        wait_until(lambda: accepts_connections(url))
        assert client.get(route).json()["ready"]


def test_a_port_in_use_is_named(client, shop):
    with pytest.raises(TowerlineError, match=f"--port {client.base_url.port}: Address already"):
        Server(str(shop.folder), port=client.base_url.port)


def test_a_server_with_no_model_or_an_empty_token_stops_and_says_why(tmp_path, monkeypatch):
    with pytest.raises(TowerlineError, match="has no live model"):
        Server(str(tmp_path / "nothing"), port=0).run()
    monkeypatch.setenv("TOWERLINE_TOKEN", "")
    with pytest.raises(TowerlineError, match="token is empty"):
        CliRunner().invoke(app, ["serve", "--port", "0"], catch_exceptions=False)


def test_the_command_runs_as_a_vertex_container_with_a_token(shop, retriever, tmp_path):
    route = "/v1/endpoints/1/deployedModels/2:predict"
    environment = os.environ | {
        "AIP_STORAGE_URI": str(shop.publish(tmp_path / "root", "v1") / "versions/v1"),
        "AIP_HTTP_PORT": "0",
        "AIP_HEALTH_ROUTE": "/health",
        "AIP_PREDICT_ROUTE": route,
        "TOWERLINE_TOKEN": "open sesame",
    }
    command = [Path(sys.executable).with_name("towerline"), "serve"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "listening on" in line).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with connect(url) as client:
                wait_until(lambda: client.get("/health").status_code == 200)
                body = {"instances": ["u20"], "parameters": {"k": 3.0}}
                for header in ({}, {"Authorization": "Bearer wrong"}):
                    assert client.post(route, json=body, headers=header).status_code == 401
                    assert client.get("/metrics", headers=header).status_code == 401
                header = {"Authorization": "Bearer open sesame"}
                [result] = client.post(route, json=body, headers=header).json()["predictions"]
                assert result == retriever.recommend("u20", 3).as_dict()
            server.terminate()
            assert server.wait(60) in (0, -signal.SIGTERM)
            assert "sesame" not in server.stderr.read()
        finally:
            server.kill()
