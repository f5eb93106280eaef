import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.cloud.aiplatform_v1 import AcceleratorType
from hypothesis import given
from hypothesis import strategies as st

from tests.platforms.commands import towerline
from towerline import TowerlineError
from towerline.jobs.machines import VERTEX_GPUS, smallest_machine

IMAGE = "registry.test/towerline:1"


class Compiled:
    def __init__(self, file):
        self.spec, *rest = yaml.safe_load_all(file.read_text())
        self.containers = by_step(self.spec, lambda executor: executor["container"])
        self.kubernetes = by_step(rest[0]["platforms"]["kubernetes"], dict) if rest else {}
        self.tasks = {
            name: task
            for component in [self.spec["root"], *self.spec["components"].values()]
            for name, task in component.get("dag", {}).get("tasks", {}).items()
            if name in self.containers
        }

    def variables(self, step):
        return {each["name"]: each["value"] for each in self.containers[step]["env"]}

    def secrets(self, step):
        return {
            each["envVar"]: f"{secret['secretName']}/{each['secretKey']}"
            for secret in self.kubernetes[step].get("secretAsEnv", ())
            for each in secret["keyToEnv"]
        }

    def gpus(self):
        asked = {step: c["resources"].get("accelerator") for step, c in self.containers.items()}
        return {step: (gpu["type"], int(gpu["count"])) for step, gpu in asked.items() if gpu}


def by_step(spec, read):
    executors = spec["deploymentSpec"]["executors"]
    return {name.removeprefix("exec-"): read(executor) for name, executor in executors.items()}


@pytest.fixture
def compiled(tmp_path):
    def run(target, *flags, settings=()):
        flags += tuple(f"--set=platform.{setting}" for setting in settings)
        towerline("compile", "--target", target, "--image", IMAGE, "-o", tmp_path / "out", *flags)
        return Compiled(tmp_path / "out")

    return run


@pytest.mark.parametrize(("target", "gpu"), [("kfp", "nvidia.com/gpu"), ("vertex", "NVIDIA_L4")])
def test_defaults(compiled, target, gpu):
    result = compiled(target)
    assert result.gpus() == {"train": (gpu, 1), "refresh": (gpu, 1)}
    assert bool(result.kubernetes) == (target == "kfp")
    assert len(result.tasks) == 10
    for step, container in result.containers.items():
        assert container["image"] == IMAGE
        assert "pip install" not in " ".join(container["command"])
        assert container["resources"]["memoryLimit"] > 0
        assert container["resources"]["cpuRequest" if target == "kfp" else "cpuLimit"] > 0
        assert ("TOWERLINE_GPUS" in result.variables(step)) == (step in ("train", "refresh"))
        assert not result.tasks[step]["cachingOptions"].get("enableCache")
        assert ("retryPolicy" in result.tasks[step]) == (step != "gate")


def test_only_gpu_steps_go_to_gpu_nodes(compiled):
    settings = ["node_selector={example.com/gpu: l4}", "tolerations=[pool=spot]"]
    result = compiled("kfp", "--gpus", 2, settings=settings)
    assert result.gpus()["train"] == ("nvidia.com/gpu", 2)
    assert result.variables("train")["TOWERLINE_GPUS"] == "2"
    assert {s for s, pod in result.kubernetes.items() if "tolerations" in pod} == {
        "train",
        "refresh",
    }
    assert result.kubernetes["train"]["nodeSelector"]["labels"] == {"example.com/gpu": "l4"}
    assert result.kubernetes["train"]["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists"},
        {"key": "pool", "operator": "Equal", "value": "spot"},
    ]


def test_without_gpus_none_is_asked_for_or_required(compiled):
    result = compiled("kfp", "--gpus", 0)
    assert not (result.gpus() or "TOWERLINE_GPUS" in result.variables("train"))
    assert "tolerations" not in result.kubernetes["train"]


def test_one_steps_needs_can_be_changed_alone(compiled):
    settings = ["steps.fit_features.memory_gb=30", "steps.train.retries=5", "retry_policy=Always"]
    result = compiled("kfp", settings=[*settings, "steps.train.cpu=0.5"])
    features, train = (result.containers[step]["resources"] for step in ("fit-features", "train"))
    assert (features["memoryRequest"], features["memoryLimit"], features["cpuRequest"]) == (
        30,
        30,
        2,
    )
    assert (train["memoryLimit"], train["cpuRequest"]) == (12, 0.5)
    retries = result.tasks["train"]["retryPolicy"]
    assert (retries["maxRetryCount"], retries["policy"]) == (5, "POLICY_ALWAYS")


@pytest.mark.parametrize(
    ("secret", "key"), [("keys", "AWS_ACCESS_KEY_ID"), ("mlpipeline-minio-artifact", "accesskey")]
)
def test_every_step_reaches_minio_through_a_secret(compiled, secret, key):
    result = compiled("kfp", settings=["s3_endpoint=http://minio:9000", f"s3_secret={secret}"])
    for step in result.containers:
        assert result.variables(step)["TOWERLINE_S3_ENDPOINT"] == "http://minio:9000"
        assert result.secrets(step)["TOWERLINE_S3_ACCESS_KEY_ID"] == f"{secret}/{key}"


def test_disk_timeout_labels_variables_and_secrets_on_kubeflow(compiled):
    ingest = "steps.ingest={disk_gb: 300, timeout_hours: 0.5, secrets: {LICENCE: keys/licence}}"
    result = compiled("kfp", settings=[ingest, "labels.team=recs", "env.THREADS=4", "notify=a/url"])
    (volume,) = result.kubernetes["ingest"]["genericEphemeralVolume"]
    assert volume["size"] == "300G"
    assert result.variables("ingest") == {
        "THREADS": "4",
        "TOWERLINE_SCRATCH": volume["mountPath"],
        "TOWERLINE_TIMEOUT_SECONDS": "1800",
    }
    assert {step: found for step in result.containers if (found := result.secrets(step))} == {
        "ingest": {"LICENCE": "keys/licence"},
        "notify": {"TOWERLINE_WEBHOOK": "a/url"},
    }
    for pod in result.kubernetes.values():
        assert pod["podMetadata"]["labels"] == {"team": "recs"}
    assert result.tasks["notify"]["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}


def test_on_vertex_a_larger_disk_makes_a_job_and_the_step_itself_needs_no_gpu(compiled):
    settings = ["project=shop", "region=europe-west4", "steps.train.disk_gb=500"]
    result = compiled("vertex", settings=settings)
    job = json.loads(result.variables("train")["TOWERLINE_JOB"])
    assert (job["disk_gb"], job["gpu_type"], job["memory_gb"]) == (500, "NVIDIA_L4", 12)
    assert list(result.gpus()) == ["refresh"]


@given(st.sampled_from(sorted(VERTEX_GPUS)), st.data())
def test_the_machine_that_is_chosen_has_all_that_was_asked_for(gpu_type, data):
    machines = VERTEX_GPUS[gpu_type]
    enough = data.draw(st.sampled_from(machines))
    cpu, memory = (data.draw(st.integers(1, int(most))) for most in enough[1:3])
    name = smallest_machine(cpu, memory, gpu_type, enough.gpus)
    (chosen,) = (each for each in machines if (each.name, each.gpus) == (name, enough.gpus))
    assert cpu <= chosen.cpu <= enough.cpu
    assert chosen.memory_gb >= memory


@pytest.mark.parametrize(
    ("target", "flag", "message"),
    [
        ("kfp", "--gpu-type=NVIDIA_L4", "resource name"),
        ("vertex", "--gpu-type=nvidia.com/gpu", "NVIDIA_L4"),
        ("vertex", "--gpus=3", "--gpus"),
        ("kfp", "--gpus=-1", "gpus"),
        ("kfp", "--set=platform.steps.trian.cpu=2", "no step 'trian'"),
        ("vertex", "--gpus=16", "1, 2, 4, 8 of NVIDIA_L4"),
        ("vertex", "--gpu-type=NVIDIA_TESLA_V100", "not 'NVIDIA_TESLA_V100'"),
        ("vertex", "--set=platform.steps.train.memory_gb=200", "the largest, g2-standard-32"),
        ("vertex", "--set=platform.steps.ingest.disk_gb=500", "only train and refresh"),
        ("vertex", "--set=platform.labels.Team=a", "platform.labels"),
        ("kfp", "--set=platform.labels.team=a b", "platform.labels"),
        ("vertex", "--nodes=2", "--project is missing"),
        ("kfp", "--set=platform.notify=https://chat.test/hook", "not the secret"),
        ("argo", "--gpus=1", "'kfp' or 'vertex'"),
    ],
)
def test_mistakes_are_named(compiled, target, flag, message):
    with pytest.raises(TowerlineError, match=message):
        compiled(target, flag)


def test_vertex_knows_every_gpu_that_is_offered():
    assert set(VERTEX_GPUS) <= set(AcceleratorType.__members__)


@pytest.fixture
def ejected(tmp_path):
    towerline("eject", tmp_path / "mine")
    return tmp_path / "mine"


def test_an_ejected_pipeline_can_be_edited_and_is_never_overwritten(compiled, ejected):
    component = ejected / "components" / "train.py"
    component.write_text(component.read_text() + '    print("my own line")\n')
    with pytest.raises(TowerlineError, match="not empty"):
        towerline("eject", ejected)
    assert "my own line" in str(
        compiled("vertex", "--pipeline", ejected / "pipeline.py").containers
    )
    assert "my own line" not in str(compiled("vertex").containers)


def test_the_ejected_folder_is_all_that_the_image_is_built_from(ejected):
    lines = (ejected / ".dockerignore").read_text().splitlines()
    assert {line[1:] for line in lines if line[0] == "!"} == {p.name for p in ejected.iterdir()}


@pytest.mark.parametrize(
    "command", ["python pipeline.py", "kfp dsl compile --py pipeline.py --output pipeline.yaml"]
)
def test_kfps_own_ways_to_compile_work(ejected, command):
    program, *arguments = command.split()
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=ejected, check=True)
    assert Compiled(ejected / "pipeline.yaml").gpus()["train"] == ("nvidia.com/gpu", 1)
