"""A step that hands a small chore to its job, for test_jobs.py. No worker opens a port."""

import os
import sys
import time
from pathlib import Path

from towerline.errors import TowerlineError
from towerline.nodes import is_chief, node_count


def chore(*, data, into):
    """Waits for `go`, then copies its input. Any text in `go` is raised as an error."""

    folder = Path(os.environ["FOLDER"])
    (folder / f"{os.getpid()}.waiting").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    if cause := (folder / "go").read_text():
        raise TowerlineError(cause)
    if is_chief():
        data.copy(into)
        key, price = os.environ.get("KEY"), os.environ["PRICE"]
        (into / "about").write_text(f"{node_count()} nodes, key {key}, {price}")


def launch():
    from towerline.steps.context import step
    from towerline.steps.training import run_on_nodes

    folder = Path(sys.argv[1])
    with step("train", str(folder / "root"), "night") as run:
        run_on_nodes(run, chore, folder / "output", data=folder / "input")
