"""One day's run, with default settings."""

import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from towerline.data.example import Example
from towerline.registry import new_id
from towerline.steps import TITLES

_STEPS = [name for name in TITLES if name != "score_in_bulk"]


def run_steps(root: Path, shop: Example, export: Path) -> None:
    """The pipeline's steps in one forked process, which spares a run half a minute of imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["towerline.model", *(f"towerline.steps.{s}" for s in _STEPS)])
    process = context.Process(target=_run_steps, args=(root, shop, export))
    process.start()
    process.join()


def _run_steps(root: Path, shop: Example, export: Path) -> None:
    inputs = {"root": root, "events": export, "users": shop.users, "items": shop.items}
    given: dict[str, Any] = {name: str(path) for name, path in inputs.items()}
    given |= {"schema": shop.schema.read_text(), "run_id": new_id()}
    with (
        TemporaryDirectory() as artifacts,
        (root.parent / "steps.log").open("a") as log,
        redirect_stdout(log),
        suppress(SystemExit),
    ):
        for name in _STEPS:
            step = getattr(import_module(f"towerline.steps.{name}"), name)
            parameters = inspect.signature(step).parameters.values()
            paths = {
                p.name: Path(artifacts, p.name) for p in parameters if p.default in (p.empty, None)
            }
            if step(**paths | (given if name == "ingest" else {})) is False:
                return


def run_command(root: Path, shop: Example, export: Path, kill_in: str | None = None) -> None:
    """`towerline run`. With `kill_in`, all its processes get SIGKILL once that step has begun."""
    options = {"root": root, "events": export, "users": shop.users, "items": shop.items}
    flags = [f"--{name}={path}" for name, path in (options | {"schema": shop.schema}).items()]
    earlier = set(root.glob(f"runs/*/logs/{kill_in}.log"))
    command = [sys.executable, "-m", "towerline", "run", *flags]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True) as run:
        while kill_in and run.poll() is None:
            logs = set(root.glob(f"runs/*/logs/{kill_in}.log")) - earlier
            if any(f"{kill_in} started" in log.read_text() for log in logs):
                os.killpg(run.pid, signal.SIGKILL)
            time.sleep(0.2)
