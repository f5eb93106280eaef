import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.programs import missing, program

# Every process of the run ends with these namespaces, whose network has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    for name in ("weed", "etcd", "kube-apiserver", "kube-controller-manager"):
        program(name)
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        missing("needs iproute2 and network namespaces")
    script = [sys.executable, "-m", "tests.platforms.two_nodes", tmp_path_factory.mktemp("nodes")]
    command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_the_run_survives_a_killed_worker_and_publishes(runs):
    two = runs["two"]
    assert (two["outcome"], two["listed"], two["left"]) == ("promoted", 5, [])
    steps = [name.split("-")[1] for name in two["workers"]]
    assert (len(two["killed"]), steps) == (1, ["train"] * 4 + ["refresh"] * 2)


def test_both_workers_resume_from_the_checkpoint_and_hold_the_same_model(runs):
    logs = list(runs["two"]["workers"].values())[2:4]
    first, second = (re.findall(r"^(?:resuming|validation).*", log, re.MULTILINE) for log in logs)
    assert first == second
    assert int(first[0].removeprefix("resuming from the checkpoint at step ")) >= 10


def test_quality_is_within_noise_of_one_nodes(runs):
    one, two = runs["one"], runs["two"]
    assert one["test"]["value"] > 2 * one["popular"]
    assert one["test"]["low"] < two["test"]["value"] < one["test"]["high"]
    assert two["towers"] == pytest.approx(one["towers"], abs=0.04)
