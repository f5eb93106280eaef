import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.cloud.aiplatform_v1 import AcceleratorType, CustomJobSpec
from google.protobuf.json_format import ParseDict

from tests.platforms.commands import towerline
from towerline import TowerlineError
from towerline.platforms.resources import VERTEX_GPUS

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
        assert ("env" in container) == (step in ("train", "refresh"))
        assert not result.tasks[step]["cachingOptions"].get("enableCache")
        assert ("retryPolicy" in result.tasks[step]) == (step != "gate")


def test_only_gpu_steps_go_to_gpu_nodes(compiled):
    settings = ["node_selector={example.com/gpu: l4}", "tolerations=[pool=spot]"]
    result = compiled("kfp", "--gpus", 2, settings=settings)
    assert result.gpus()["train"] == ("nvidia.com/gpu", 2)
    assert result.containers["train"]["env"] == [{"name": "TOWERLINE_GPUS", "value": "2"}]
    assert set(result.kubernetes) == {"train", "refresh"}
    assert result.kubernetes["train"]["nodeSelector"]["labels"] == {"example.com/gpu": "l4"}
    assert result.kubernetes["train"]["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists"},
        {"key": "pool", "operator": "Equal", "value": "spot"},
    ]


def test_without_gpus_none_is_asked_for_or_required(compiled):
    result = compiled("kfp", "--gpus", 0)
    assert not (result.gpus() or result.kubernetes or "env" in result.containers["train"])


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


def test_every_step_reaches_minio_through_a_secret(compiled):
    result = compiled("kfp", settings=["s3_endpoint=http://minio:9000", "s3_secret=keys"])
    for step, container in result.containers.items():
        assert {"name": "AWS_ENDPOINT_URL_S3", "value": "http://minio:9000"} in container["env"]
        assert result.kubernetes[step]["secretAsEnv"][0]["secretName"] == "keys"


@pytest.mark.parametrize(
    ("target", "flag", "message"),
    [
        ("kfp", "--gpu-type=NVIDIA_L4", "resource name"),
        ("vertex", "--gpu-type=nvidia.com/gpu", "NVIDIA_L4"),
        ("vertex", "--gpus=3", "--gpus"),
        ("kfp", "--gpus=-1", "gpus"),
        ("kfp", "--set=platform.steps.trian.cpu=2", "no step 'trian'"),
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


def test_the_manuals_worker_pools_are_a_custom_job():
    page = (Path(__file__).parents[2] / "docs" / "vertex.md").read_text()
    job = yaml.safe_load(page.split("```yaml")[-1].partition("```")[0])
    pools = ParseDict(job, CustomJobSpec.pb()()).worker_pool_specs
    assert [pool.replica_count for pool in pools] == [1, 3]
