"""A local run that is stopped from outside, or runs out of room."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.registry.publishing import publish
from tests.steps.running import SCHEMA, last_record, run_ingest, shop_events
from towerline.registry import Registry
from towerline.storage.base import LocalStorage


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(group):
    listed = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True)
    states = [line.split() for line in listed.splitlines()]
    return all(int(pgid) != group or state.startswith("Z") for pgid, state in states)


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL)],
    ids=["terminated", "leader killed", "all killed"],
)
def test_steps_stop_the_record_says_so_and_the_next_run_clears_up(tmp_path, kill, number):
    root, events = tmp_path / "root", tmp_path / "events.csv"
    shop_events().to_csv(events, index=False)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    flags = ["--schema=schema.json", "--events=events.csv", "--root=root"]
    command = [sys.executable, "-m", "towerline", "run", *flags, "--set=training.epochs=100000"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as run:
        wait_for(lambda: any("started" in f.read_text() for f in root.glob("runs/*/logs/train.*")))
        assert last_record(root).outcome == "running"
        kill(run.pid, number)
    wait_for(lambda: is_gone(run.pid))

    record = last_record(root)
    assert (record.outcome, record.step) == ("failed", "train")
    if number == signal.SIGKILL:  # No step can tidy up after that.
        (root / "versions" / record.id).mkdir(parents=True)
        (root / "versions" / record.id / "half").touch()
    run_ingest(tmp_path, root, events)
    assert [*root.glob("runs/*/artifacts-*"), *root.glob("versions/*")] == []


def test_a_full_disk_leaves_no_half_of_a_version(tmp_path, monkeypatch):
    registry, upload = Registry(tmp_path), LocalStorage.upload
    publish(registry, "first")

    def upload_until_full(storage, file, key):
        if "serving" in key:
            raise OSError(28, "No space left on device")
        upload(storage, file, key)

    monkeypatch.setattr(LocalStorage, "upload", upload_until_full)
    with pytest.raises(OSError, match="No space"):
        publish(registry, "second", day=1)
    assert [folder.name for folder in tmp_path.glob("versions/*")] == [registry.live_id()]
