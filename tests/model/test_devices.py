import json
import shlex
import subprocess
import sys

import pytest

from tests.model import workers
from towerline.nodes import is_chief

WORKER = f"{shlex.quote(sys.executable)} -m tests.model.workers"


@pytest.fixture(scope="module")
def alone():
    return workers.quality()


def results(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    found = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert found, done.stderr[-3000:]
    return found


def assert_as_good(result, alone):
    assert result["replicas"] == 2
    assert alone["in_group"] > 0.9
    assert result["in_group"] == pytest.approx(alone["in_group"], abs=0.03)
    assert result["ndcg"] == pytest.approx(alone["ndcg"], abs=0.04)


def test_two_logical_devices_reach_the_quality_of_one(alone):
    (result,) = results("sh", "-c", f"{WORKER} 2")
    assert_as_good(result, alone)


@pytest.mark.parametrize(
    ("roles", "task", "chief"),
    [
        (["worker"], ("worker", 0), True),
        (["worker"], ("worker", 1), False),
        (["chief", "worker"], ("worker", 0), False),
        (["chief", "worker"], ("chief", 0), True),
    ],
)
def test_exactly_one_task_is_the_chief(roles, task, chief, monkeypatch):
    cluster = {role: ["127.0.0.1:1"] for role in roles}
    config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert is_chief() is chief
