import logging
import signal
import subprocess
import sys
from functools import partial

import pytest

from towerline.errors import TowerlineError
from towerline.schema import Schema
from towerline.steps.child_process import call_in_child

WAIT_WITH_A_FOLDER = """
import tempfile, time
with tempfile.TemporaryDirectory(dir="."):
    print("waiting", flush=True)
    time.sleep(600)
"""


def test_log_records_arrive_with_their_events(caplog):
    log = logging.getLogger("towerline.model").info
    call_in_child(partial(log, "step %d", 3, extra={"event": {"done": 3}}))
    assert [(each.getMessage(), each.event) for each in caplog.records] == [("step 3", {"done": 3})]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (partial(Schema.load, "missing.json"), "^missing.json"),
        (partial(int, "seven"), "^ValueError: .*seven"),
        (partial(signal.raise_signal, signal.SIGKILL), "status -9.*memory"),
    ],
)
def test_a_failure_names_its_cause(function, cause):
    with pytest.raises(TowerlineError, match=cause):
        call_in_child(function)


def test_the_child_of_a_killed_parent_clears_up_and_ends(tmp_path):
    program = (
        "from functools import partial\n"
        "from towerline.steps.child_process import call_in_child\n"
        f"call_in_child(partial(exec, {WAIT_WITH_A_FOLDER!r}, {{}}))"
    )
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "waiting\n"
        assert list(tmp_path.iterdir())
        parent.kill()
        parent.communicate(timeout=30)  # The child holds the pipe open while it lives.
    assert not list(tmp_path.iterdir())
