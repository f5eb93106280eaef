import json
import shlex
import shutil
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


def test_two_workers_reach_the_quality_of_one_and_hold_the_same_weights(alone):
    # Workers listen on every interface, so they get a network that has only loopback.
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs iproute2 and network namespaces")
    cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1)]
    starts = "".join(f"TF_CONFIG={shlex.quote(json.dumps(c))} {WORKER} 1 & " for c in configs)
    first, second = results(*isolated, "sh", "-c", f"ip link set lo up; {starts} wait")
    assert first == second
    assert_as_good(first, alone)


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
