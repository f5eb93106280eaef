"""One node of a step's job: `python -m towerline.steps.worker ROOT FOLDER`."""

import logging
import os
import pkgutil
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from towerline.errors import TowerlineError
from towerline.nodes import is_chief
from towerline.process import reduce_garbage_collection
from towerline.runs.liveness import last_heartbeat
from towerline.steps.job_folder import DONE, ERROR, OUTPUT, PROGRESS, TASK, JobFolder, WorkerTask
from towerline.steps.secrets import load_secrets
from towerline.storage import open_storage

logger = logging.getLogger("towerline")


class _Log(logging.StreamHandler):
    latest = ""

    def format(self, record: logging.LogRecord) -> str:
        self.latest = record.getMessage()
        return super().format(record)


def work(root: str, name: str) -> None:
    reduce_garbage_collection()
    logger.addHandler(log := _Log(sys.stdout))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    folder = JobFolder(open_storage(root), name)
    if (stored := folder.read(TASK)) is None:
        _abort("the step that started this job has ended")
    task = WorkerTask.model_validate_json(stored)
    threading.Thread(target=_stay_in_touch, args=[folder, task, log], daemon=True).start()
    try:
        load_secrets()
        _run(folder, task)
    except TowerlineError as error:
        folder.write(ERROR, str(error))
        _abort(str(error))
    except Exception:
        logger.exception("an unexpected error")
        _abort("this worker has failed")


def _run(folder: JobFolder, task: WorkerTask) -> None:
    with TemporaryDirectory() as scratch:
        paths = {name: Path(scratch, name) for name in [*task.inputs, OUTPUT]}
        for name in task.inputs:
            folder.download(name, paths[name])
        pkgutil.resolve_name(task.function)(**paths)
        if is_chief():
            folder.upload({OUTPUT: paths[OUTPUT]})
            folder.write(DONE, "yes")


def _stay_in_touch(folder: JobFolder, task: WorkerTask, log: _Log) -> NoReturn:
    """Pass on the chief's latest line, and end this worker when the step's heartbeats stop.

    A cancelled step may be killed before it can cancel its job.
    """
    heard, lease = datetime.now(UTC), timedelta(seconds=task.lease_seconds)
    while True:
        with suppress(TowerlineError, OSError):
            heard = last_heartbeat(folder.storage, task.run_id) or heard
            if is_chief() and folder.read(TASK):
                folder.write(PROGRESS, log.latest)
        if datetime.now(UTC) - heard > lease:
            _abort("the step that started this job has stopped, so the job stops too")
        time.sleep(task.poll_seconds)


def _abort(cause: str) -> NoReturn:
    """A normal exit would wait for TensorFlow, which waits for the other workers."""
    logger.error("%s", cause)
    os._exit(1)


if __name__ == "__main__":
    work(*sys.argv[1:])
