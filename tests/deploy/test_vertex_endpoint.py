import copy
import itertools
import json
from contextlib import closing

import pytest

from tests.buckets import strict_gcs_server
from tests.deploy.containers import container, deploy
from tests.deploy.vertex_server import PARENT, VertexEndpoints
from tests.registry.publishing import publish
from tests.serving.asking import metric, wait_until
from towerline import TowerlineError
from towerline.registry import Registry

ACCOUNT = "serve@shop.iam.gserviceaccount.com"
PLATFORM = {
    "target": "vertex",
    "image": "registry.test/towerline:1",
    "root": "gs://shop/recs",
    "project": "shop",
    "region": "europe-west4",
    "network": "projects/123/global/networks/steps",
    "service_account": ACCOUNT,
}


@pytest.fixture(scope="module", autouse=True)
def bucket():
    with strict_gcs_server() as server:
        publish(Registry(PLATFORM["root"]), "a")
        yield server


@pytest.fixture
def vertex():
    with closing(VertexEndpoints()) as server:
        yield server


@pytest.fixture
def run(vertex, tmp_path):
    settings = {"platform": PLATFORM | {"api_endpoint": vertex.url}}
    return lambda *arguments: deploy(tmp_path, settings, *arguments)


def only_deployment(vertex):
    """The one deployment, which has all traffic, and the container of the one model."""
    [endpoint], [model] = vertex.endpoints.values(), vertex.models.values()
    [deployment] = endpoint["deployedModels"]
    assert endpoint["trafficSplit"] == {deployment["id"]: 100}
    assert deployment["model"] == model["name"]
    assert not vertex.effects
    return deployment, model["containerSpec"]


def test_the_container_serves_as_vertex_runs_it_and_follows_the_root(vertex, run, shop, tmp_path):
    root = shop.publish("gs://shop/$(AIP_MODE)", "v1")
    run("--root", root)
    _, spec = only_deployment(vertex)
    port = spec["ports"][0]["containerPort"]
    variables = {
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": spec["healthRoute"],
        "AIP_PREDICT_ROUTE": spec["predictRoute"],
        "AIP_STORAGE_URI": "",
        "AIP_MODE": "PREDICTION",
    } | {each["name"]: each["value"] for each in spec.get("env", [])}
    command = [*spec["command"], *spec["args"]]
    with container(command, variables, port, spec["healthRoute"], tmp_path) as client:
        body = {"instances": ["u20"], "parameters": {"k": 3.0}}
        [answer] = client.post(spec["predictRoute"], json=body).json()["predictions"]
        assert answer == shop.retriever.recommend("u20", 3).as_dict()
        assert metric(client, "towerline_workers") == 2
        shop.publish(root, "v2")
        wait_until(lambda: client.get(spec["healthRoute"]).json()["version"] == "v2")


def test_deploying_again_leaves_one_deployment_and_one_model(vertex, run):
    url = run().stdout.strip()
    assert url.endswith(".com/v1/projects/shop/locations/europe-west4/endpoints/towerline:predict")
    first, _ = only_deployment(vertex)
    assert first["serviceAccount"] == ACCOUNT
    assert "network" not in vertex.endpoints["towerline"]

    vertex.requests.clear()
    assert run().stdout.strip() == url
    assert {method for method, *_ in vertex.requests} == {"GET"}

    run("--workers", 3, "--memory-gb", 20, "--replicas", 2, "--max-replicas", 5)
    second, spec = only_deployment(vertex)
    assert "--workers=3" in spec["args"]
    assert second["dedicatedResources"] == {
        "machineSpec": {"machineType": "e2-highmem-4"},
        "minReplicaCount": 2,
        "maxReplicaCount": 5,
    }


def test_labels_variables_and_the_key_reach_the_endpoint(vertex, run):
    key = "projects/shop/locations/europe-west4/keyRings/a/cryptoKeys/b"
    encrypted = "--set", f"platform.encryption_key={key}"
    run(*encrypted)
    run(*encrypted, "--set", "platform.labels.team=web", "--set", "platform.env.NOTE=a")
    assert only_deployment(vertex)[1]["env"] == [{"name": "NOTE", "value": "a"}]
    for stored in (*vertex.endpoints.values(), *vertex.models.values()):
        assert (stored["labels"]["team"], stored["encryptionSpec"]) == ("web", {"kmsKeyName": key})
    with pytest.raises(TowerlineError, match="made with another key"):
        run()


def test_a_short_outage_does_not_end_the_wait(vertex, run, monkeypatch):
    answer, outages = vertex.answer, [500, 429]

    def unsteady(method, path, body):
        return (
            (outages.pop(), {})
            if outages and "/operations/" in path
            else answer(method, path, body)
        )

    monkeypatch.setattr(vertex, "answer", unsteady)
    run()
    assert not outages and only_deployment(vertex)


def test_a_deployment_that_fails_leaves_the_old_one_serving(vertex, run):
    run()
    before = copy.deepcopy(vertex.endpoints)
    with pytest.raises(TowerlineError, match="Model server exited"):
        run("--image", "registry.test/broken:2")
    assert vertex.endpoints == before
    vertex.broken_image = "nothing"
    run("--image", "registry.test/broken:2")
    assert only_deployment(vertex)[1]["imageUri"] == "registry.test/broken:2"


@pytest.mark.parametrize("stage", ["create", "update", "delete"])
def test_a_command_that_is_interrupted_at_any_request_can_be_repeated(vertex, run, stage):
    arguments = ["--delete"] if stage == "delete" else ["--image", "registry.test/towerline:2"]
    if stage != "create":
        run()
    start = copy.deepcopy((vertex.endpoints, vertex.models))
    for requests in itertools.count():
        vertex.endpoints, vertex.models = copy.deepcopy(start)
        vertex.operations, vertex.stop_after = {}, requests
        try:
            run(*arguments)
            break
        except TowerlineError as error:
            assert "interrupted" in str(error)
        if stage == "update":
            assert sum(vertex.endpoints["towerline"]["trafficSplit"].values()) == 100
        vertex.stop_after = None
        run(*arguments)
        if stage == "delete":
            assert not (vertex.endpoints or vertex.models)
        else:
            assert only_deployment(vertex)[1]["imageUri"].endswith(":2")
    assert requests > 8


def test_deleting_removes_split_deployments_and_nothing_of_others(vertex, run):
    run("--name", "other")
    vertex.models[f"{PARENT}/models/900"] = {"name": f"{PARENT}/models/900"}
    before = copy.deepcopy((vertex.endpoints, vertex.models))
    run()
    endpoint = vertex.endpoints["towerline"]
    [deployment] = endpoint["deployedModels"]
    endpoint["deployedModels"].append(deployment | {"id": "901"})
    endpoint["trafficSplit"] = {deployment["id"]: 70, "901": 30}
    run("--delete")
    assert (vertex.endpoints, vertex.models) == before
    with pytest.raises(TowerlineError, match="no endpoint is called 'towerline'"):
        run("--delete")


@pytest.mark.parametrize("arguments", [[], ["--delete"]])
def test_an_endpoint_that_somebody_else_made_is_left_alone(vertex, run, arguments):
    vertex.endpoints["towerline"] = {"name": f"{PARENT}/endpoints/towerline"}
    with pytest.raises(TowerlineError, match="was not made by `towerline deploy`"):
        run(*arguments)
    assert {method for method, *_ in vertex.requests} == {"GET"}


def test_a_dry_run_prints_what_would_be_sent_and_contacts_nothing(vertex, run):
    printed = json.loads(run("--dry-run", "--root", "gs://shop/recs/").stdout)
    assert not vertex.requests
    run("--root", "gs://shop/recs/")
    deployment, spec = only_deployment(vertex)
    assert printed["model"]["containerSpec"] == spec
    assert printed["deployedModel"].items() <= deployment.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--root", "gs://shop/typo"], "has no model to serve"),
        (["--root", "s3://shop/recs"], "must be a bucket folder, under gs://"),
        (["--set", "platform.service_account=null"], "--service-account is missing"),
        (["--set", "platform.image=null"], "--image is missing"),
        (["--set", "platform.target=null"], "--target is missing"),
        (["--replicas", 3, "--max-replicas", 2], "max_replicas is less than replicas"),
        (["--workers", 0], "workers"),
        (["--memory-gb", 129], "at most 128"),
        (["--delete", "--dry-run"], "cannot be given with --delete"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(vertex, run, arguments, message):
    with pytest.raises(TowerlineError, match=message):
        run(*arguments)
    assert not vertex.requests


def test_a_root_that_only_the_servers_may_read_is_deployed(vertex, run):
    assert "was not checked" in run("--root", "gs://forbidden/recs").stderr
    only_deployment(vertex)
