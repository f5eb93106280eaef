import base64
import json
import os
from pathlib import Path

import pytest
import yaml
from kubernetes import client as api

from tests.buckets import moto_bucket
from tests.deploy.containers import container, deploy, expanded
from tests.deploy.kserve_cluster import DEFINITION, GROUP, PLURAL, VERSION, KServe
from tests.kube import cluster, namespace  # noqa: F401
from tests.programs import free_ports, wait_for
from tests.registry.publishing import publish
from towerline import TowerlineError
from towerline.registry import Registry

PLATFORM = {"target": "kfp", "image": "registry.test/towerline:1", "root": "s3://shop/recs"}
EXTRAS = "--set", "platform.labels.team=web", "--set", "platform.env.NOTE=$$5"
KEYS = {"AWS_ACCESS_KEY_ID": "an-id", "AWS_SECRET_ACCESS_KEY": "a-key"}


def documented_role():
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    [role] = [block for block in page.split("```yaml") if "kind: Role" in block]
    return yaml.safe_load(role.partition("```")[0])


def secret(name, values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


@pytest.fixture(scope="module", autouse=True)
def bucket():
    with moto_bucket():
        publish(Registry(PLATFORM["root"]), "a")
        yield


@pytest.fixture
def kserve(cluster, namespace, monkeypatch):  # noqa: F811
    """Commands run with no rights but the manual's Role, in a namespace of restricted pods."""
    cluster.apply(DEFINITION)
    policy = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.CoreV1Api(cluster.client()).patch_namespace(namespace, {"metadata": {"labels": policy}})
    cluster.add_account(namespace, "deployer")
    role = cluster.apply(documented_role(), namespace)
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "deployer"},
        "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer"}],
    }
    cluster.apply(binding, namespace)
    cluster.apply(secret("recs-s3", KEYS), namespace)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig(namespace, "deployer")))
    deployer = api.CustomObjectsApi(cluster.client(namespace, "deployer"))

    def is_served():
        try:
            deployer.get_namespaced_custom_object(GROUP, VERSION, namespace, PLURAL, "none")
        except api.ApiException as error:
            return "inferenceservices" in error.body and error.status == 404

    wait_for(is_served)
    return KServe(cluster, namespace)


@pytest.fixture
def run(kserve, tmp_path):
    storage = {"s3_endpoint": os.environ["AWS_ENDPOINT_URL"], "s3_secret": "recs-s3"}
    settings = {"platform": PLATFORM | storage | {"namespace": kserve.namespace}}

    def run(*arguments):
        with kserve.controlling():
            return deploy(tmp_path, settings, *arguments)

    return run


def token_of(kserve):
    return base64.b64decode(kserve.secrets()["towerline-token"]["token"]).decode()


def test_the_pod_serves_as_kubernetes_runs_it_and_needs_its_token(kserve, run, shop, tmp_path):
    root = shop.publish("s3://shop/$(TOWERLINE_TOKEN)", "v1")
    url = run("--root", root, "--name", "recs", *EXTRAS).stdout.strip()
    [[pod]] = kserve.pods.values()
    [spec], secrets, variables = pod["spec"]["containers"], kserve.secrets(), {}
    assert spec["name"] == "kserve-container"
    for each in spec["env"]:
        if source := each.get("valueFrom", {}).get("secretKeyRef"):
            value = base64.b64decode(secrets[source["name"]][source["key"]]).decode()
        else:
            value = expanded(each["value"], variables)
        variables[each["name"]] = value
    assert set(KEYS.values()) < set(variables.values())
    assert "STORAGE_URI" not in variables
    assert (pod["metadata"]["labels"]["team"], variables["NOTE"]) == ("web", "$$5")

    ready, alive = (spec[probe]["httpGet"] for probe in ("readinessProbe", "livenessProbe"))
    [port] = {ready["port"], alive["port"], spec["ports"][0]["containerPort"]}
    command = [*spec["command"], *spec["args"]]
    with container(command, variables, port, ready["path"], tmp_path) as client:
        assert client.get(alive["path"]).status_code == 200
        assert client.get("/").json()["status"] == "alive"
        assert client.get("/v1/models/recs").json()["ready"]
        path = url.removeprefix(f"http://recs.{kserve.namespace}.example.com")
        assert client.post(path, json={"instances": ["u20"]}).status_code == 401
        token = base64.b64decode(secrets["recs-token"]["token"]).decode()
        client.headers["Authorization"] = f"Bearer {token}"
        [answer] = client.post(path, json={"instances": ["u20"]}).json()["predictions"]
        assert answer == shop.retriever.recommend("u20").as_dict()


def test_deploying_again_keeps_one_service_its_pods_and_its_token(kserve, run):
    first = run()
    [before], token = kserve.services(), token_of(kserve)
    again, rehearsal = run(), run("--dry-run")
    assert kserve.services() == [before]
    assert len(token) > 40 and token_of(kserve) == token
    shown = first.output + again.output + rehearsal.output + json.dumps([before, kserve.pods])
    assert token not in shown and kserve.secrets()["towerline-token"]["token"] not in shown
    assert "get secret towerline-token" in first.stderr
    printed = json.loads(rehearsal.stdout)["spec"]["predictor"]
    assert printed.items() <= before["spec"]["predictor"].items()

    run("--replicas", 3)
    assert [len(pods) for pods in kserve.pods.values()] == [3]

    kserve.cluster.add_account(kserve.namespace, "reader")
    run("--workers", 4, "--memory-gb", 6, "--service-account", "reader")
    _, [pod] = kserve.pods.values()
    assert pod["spec"]["serviceAccountName"] == "reader"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "6G"}
    run()
    [service] = kserve.services()
    assert "serviceAccountName" not in service["spec"]["predictor"]

    run("--delete")
    assert (kserve.services(), list(kserve.secrets())) == ([], ["recs-s3"])
    with pytest.raises(TowerlineError, match="no endpoint is called"):
        run("--delete")


def test_a_token_of_the_users_is_used_and_kept_and_a_new_one_makes_new_pods(kserve, run):
    for count, token in enumerate(["first", "second"], 1):
        kserve.cluster.apply(secret("towerline-token", {"token": token}), kserve.namespace)
        run()
        assert (token_of(kserve), len(kserve.pods)) == (token, count)
    run("--delete")
    assert token_of(kserve) == "second"


def test_the_token_can_be_turned_off(kserve, run):
    assert "token" not in run("--set", "deploy.token=false").stderr
    assert "TOKEN" not in json.dumps(kserve.services())
    assert list(kserve.secrets()) == ["recs-s3"]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (
            {
                "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": {"terminated": {"exitCode": 1, "message": "log\nError: denied\n"}},
            },
            "status 1. Error: denied",
        ),
        ({"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}, "OOMKilled"),
        ({"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no tag"}}}, "no tag"),
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, "not ready: no node has room"),
    ],
)
def test_an_update_that_cannot_start_fails_with_its_cause_and_can_be_repeated(
    kserve, run, monkeypatch, status, message
):
    run()
    healthy, kserve.container_status = kserve.container_status, {"ready": False, **status}

    def has_reported():
        pods = kserve.core.list_namespaced_pod(kserve.namespace).items
        return sum(bool(pod.status.conditions) for pod in pods) == 2

    def one_look(is_done, seconds):
        return wait_for(has_reported) and is_done()

    with monkeypatch.context() as patch, pytest.raises(TowerlineError, match=message):
        patch.setattr("towerline.platforms.endpoints.kserve.wait_until", one_look)
        run("--image", "registry.test/towerline:2")
    kserve.container_status = healthy
    run("--image", "registry.test/towerline:2")
    assert (len(kserve.services()), len(kserve.pods)) == (1, 3)


def test_a_missing_secret_and_somebody_elses_service_are_named(kserve, run, tmp_path):
    with pytest.raises(TowerlineError, match="no Secret typo with the key AWS_ACCESS_KEY_ID"):
        run("--set", "platform.s3_secret=typo")
    assert not kserve.services()
    with pytest.raises(TowerlineError, match=r"answered 403: .* is forbidden"):
        run("--namespace", "default")

    theirs = json.loads(run("--dry-run").stdout)
    del theirs["metadata"]["labels"]
    kserve.custom.create_namespaced_custom_object(GROUP, VERSION, kserve.namespace, PLURAL, theirs)
    before = kserve.services()
    settings = {"platform": PLATFORM | {"namespace": kserve.namespace}}
    for arguments in ([], ["--delete"]):
        with pytest.raises(TowerlineError, match="was not made by `towerline deploy`"):
            deploy(tmp_path, settings, *arguments)
    assert kserve.services() == before


def test_a_cluster_that_lacks_kserve_is_down_or_is_not_configured_is_named(
    cluster,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    settings, file = {"platform": PLATFORM | {"namespace": "default"}}, cluster.kubeconfig()
    monkeypatch.setenv("KUBECONFIG", str(file))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    groups = "towerline.platforms.endpoints.kubernetes_api._GROUPS"
    monkeypatch.setattr(groups, {PLURAL: "apis/absent.example.com/v1"})
    with pytest.raises(TowerlineError, match="is KServe installed"):
        deploy(tmp_path, settings)
    file.write_text(file.read_text().replace(cluster.url, f"https://127.0.0.1:{free_ports(1)[0]}"))
    with pytest.raises(TowerlineError, match="cannot be reached"):
        deploy(tmp_path, settings)
    file.unlink()
    with pytest.raises(TowerlineError, match="no cluster is configured"):
        deploy(tmp_path, settings)
    assert json.loads(deploy(tmp_path, settings, "--dry-run").stdout)["kind"] == "InferenceService"
