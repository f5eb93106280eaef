"""The life of a step's job, on a real Kubernetes control plane and on a stand-in for Vertex."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
import yaml
from kubernetes import client as api

from tests.kube import cluster, namespace  # noqa: F401
from tests.platforms import nodes
from tests.programs import wait_for
from tests.steps.running import last_record
from towerline.config.platform import PlatformSettings
from towerline.platforms.remote import compile_spec

KEY = "projects/shop/locations/europe-west4/keyRings/ring/cryptoKeys/recs"
SETTINGS = {
    "kfp": {"steps": {"train": {"disk_gb": 300, "secrets": {"KEY": "keys/key"}}}},
    "vertex": {
        "steps": {"train": {"disk_gb": 300}},
        "project": "shop",
        "region": "europe-west4",
        "service_account": "trainer@shop.iam.gserviceaccount.com",
        "encryption_key": KEY,
    },
}


class Step:
    """Attempts at the compiled train step, with the chore in place of training."""

    def __init__(self, folder, machines, variables, **settings):
        self.folder, self.machines, self.attempts = folder, machines, []
        (folder / "input/part").mkdir(parents=True)
        (folder / "input/part/ü.txt").write_text("events")
        common = {"image": "towerline:1", "nodes": 3, "labels": {"team": "recs"}}
        platform = PlatformSettings(
            **common, env={"FOLDER": str(folder), "PRICE": "$(HOME) $$5"}, **settings
        )
        executors = next(yaml.safe_load_all(compile_spec(platform)))["deploymentSpec"]["executors"]
        compiled = executors["exec-train"]["container"]["env"]
        self.variables = variables | {
            each["name"]: nodes.expanded(each["value"], {}) for each in compiled
        }

    def start(self, **changes):
        job = json.loads(self.variables["TOWERLINE_JOB"]) | {"poll_seconds": 0.2} | changes
        code = "from tests.platforms.chore import launch; launch()"
        attempt = subprocess.Popen(
            [sys.executable, "-c", code, self.folder],
            env=os.environ | self.variables | {"TOWERLINE_JOB": json.dumps(job)},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.attempts.append(attempt)
        return attempt

    def wait_for_workers(self, count):
        wait_for(lambda: len(list(self.folder.glob("*.waiting"))) == count)

    def go(self, error=""):
        (self.folder / "draft").write_text(error)
        (self.folder / "draft").rename(self.folder / "go")

    def left_in_the_root(self):
        return [path for path in self.folder.glob("root/checkpoints/**") if path.is_file()]

    def close(self):
        for attempt in self.attempts:
            attempt.kill()
            attempt.communicate()


@pytest.fixture(scope="module")
def controllers(cluster):  # noqa: F811
    with cluster.controllers("job", "garbagecollector"):
        yield


@pytest.fixture
def kfp(cluster, namespace, controllers, tmp_path):  # noqa: F811
    variables = nodes.prepare_namespace(cluster, namespace)
    nodes.add_secret(cluster, namespace, "keys", key="from the Secret")
    with (
        nodes.kubelet(cluster, namespace, tmp_path) as machines,
        closing(Step(tmp_path, machines, variables, target="kfp", **SETTINGS["kfp"])) as step,
    ):
        yield step


@pytest.fixture
def vertex(tmp_path):
    with closing(nodes.VertexTraining(tmp_path)) as server, nodes.repeating(server.sync):
        settings = SETTINGS["vertex"] | {"target": "vertex", "api_endpoint": server.url}
        with closing(Step(tmp_path, server.machines, {}, **settings)) as step:
            step.server = server
            yield step


@pytest.fixture(params=["kfp", "vertex"])
def step(request):
    return request.getfixturevalue(request.param)


def test_a_retry_finds_its_job_and_a_lost_worker_restarts_them_all(step):
    first = step.start()
    step.wait_for_workers(3)
    first.kill()
    second = step.start()
    assert any("found the job" in line for line in second.stdout)
    assert len(step.machines.processes) == len(step.machines.running()) == 3

    step.machines.running()[-1].kill()
    step.wait_for_workers(6)
    assert len(step.machines.running()) == 3
    step.go()

    assert (second.wait(), "lost a worker" in second.stdout.read()) == (0, True)
    assert (step.folder / "output/part/ü.txt").read_text() == "events"
    key = "from the Secret" if "KUBECONFIG" in step.variables else None
    assert (step.folder / "output/about").read_text() == f"3 nodes, key {key}, $(HOME) $$5"
    assert step.left_in_the_root() == step.machines.running() == []


def test_cancelling_frees_the_nodes(step):
    attempt = step.start()
    step.wait_for_workers(3)
    attempt.terminate()
    assert (attempt.wait(), "cancelled the job" in attempt.stdout.read()) == (1, True)
    wait_for(lambda: not step.machines.running())
    assert "stopped from outside" in last_record(step.folder / "root").reason
    assert step.left_in_the_root() == []


def test_workers_stop_by_themselves_when_their_step_is_killed_for_good(vertex):
    attempt = vertex.start(lease_seconds=5)
    vertex.wait_for_workers(3)
    attempt.kill()
    wait_for(lambda: not vertex.machines.running())
    assert any("so the job stops too" in log.read_text() for log in vertex.folder.glob("*.log"))


def test_a_workers_own_error_is_the_runs_and_starts_no_other_job(vertex):
    vertex.server.states = [503, 503]  # an outage, which changes nothing
    vertex.go(error="training diverged")
    assert vertex.start().wait() == 1
    assert last_record(vertex.folder / "root").reason == "training diverged"

    (job,) = vertex.server.jobs.values()
    spec, pools = job["jobSpec"], job["jobSpec"]["workerPoolSpecs"]
    assert (job["encryptionSpec"]["kmsKeyName"], job["labels"]["team"]) == (KEY, "recs")
    assert spec["serviceAccount"].startswith("trainer@")
    assert spec["scheduling"] == {"timeout": "86400s", "restartJobOnWorkerRestart": True}
    assert [pool["replicaCount"] for pool in pools] == ["1", "2"]
    assert pools[1]["machineSpec"]["machineType"] == "g2-standard-4"
    assert pools[1]["diskSpec"] == {"bootDiskSizeGb": 300}


def test_on_kubernetes_the_last_loss_is_named_and_the_job_goes_with_its_run(kfp):
    core, name = kfp.machines.core, kfp.machines.namespace
    attempt = kfp.start(restarts=0)
    kfp.wait_for_workers(3)
    pod = core.list_namespaced_pod(name, label_selector="team=recs").items[0].spec
    assert (pod.service_account_name, pod.tolerations[0].key) == (nodes.ACCOUNT, "nvidia.com/gpu")
    assert pod.containers[0].resources.requests == {
        "cpu": "3",
        "memory": "12G",
        "ephemeral-storage": "300G",
        "nvidia.com/gpu": "1",
    }
    kfp.machines.running()[0].kill()
    assert attempt.wait() == 1
    assert "exit status 137" in last_record(kfp.folder / "root").reason

    core.delete_namespaced_config_map("run", name)
    batch = api.BatchV1Api(core.api_client)
    wait_for(lambda: not batch.list_namespaced_job(name).items)
    wait_for(lambda: not core.list_namespaced_service(name).items)


def test_an_account_without_the_role_is_told_so(cluster, namespace, tmp_path):  # noqa: F811
    variables = nodes.prepare_namespace(cluster, namespace, bind=False)
    with closing(Step(tmp_path, None, variables, target="kfp")) as step:
        assert step.start().wait() == 1
    assert "needs the Role in towerline/jobs/workers.yaml" in last_record(tmp_path / "root").reason
