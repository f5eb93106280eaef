"""Servers that tests start: finding their programs, and running them on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("TOWERLINE_TEST_SERVERS", Path(__file__).parents[1] / ".venv/servers"))
"""Where `make servers` installs them."""


def missing(what):
    """Skip the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("TOWERLINE_TEST_SKIPS") == "fail" else pytest.skip)(what)


def program(name):
    found = shutil.which(name, path=FOLDER / "bin") or shutil.which(name)
    return found or missing(f"{name} is not installed: `make servers` installs it")


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def running(command, log, ready=lambda: True):
    """Start a server, wait until `ready` returns true without an error, and kill it at the end."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + 120
        while not _answers(ready):
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, f"{command[0]} did not start:\n{log.read_text()[-3000:]}"
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


def _answers(ready):
    try:
        return ready()
    except Exception:
        return False


def wait_for(condition, seconds=180):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value
