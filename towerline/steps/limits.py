"""The time limit and scratch disk that a step was compiled with, which it applies to itself."""

import faulthandler
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from towerline.errors import TowerlineError

TIMEOUT_VARIABLE, SCRATCH_VARIABLE = "TOWERLINE_TIMEOUT_SECONDS", "TOWERLINE_SCRATCH"
_GRACE_SECONDS = 120


@contextmanager
def time_limit(step: str) -> Iterator[None]:
    """Vertex has no timeout for a step, and Kubernetes' own leaves no record of the cause."""
    seconds = float(os.environ.get(TIMEOUT_VARIABLE, 0))
    if not seconds:
        yield
        return

    def stop(*_: object) -> NoReturn:
        raise TowerlineError(
            f"stopped after {seconds / 3600:.3g} hours: platform.steps.{step}.timeout_hours"
        )

    earlier = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, _GRACE_SECONDS / 2)  # a client may swallow one
    # Native code that hangs never lets the handler run. 2 is stderr.
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def use_scratch_disk() -> None:
    """With TMPDIR instead, Python would pass over a disk that it cannot write, in silence."""
    if folder := os.environ.get(SCRATCH_VARIABLE):
        if not os.access(folder, os.W_OK):
            raise TowerlineError(
                f"{folder}: the volume for disk_gb cannot be written by this user; set "
                "securityContext.fsGroup to 1000 in Argo's workflowDefaults"
            )
        tempfile.tempdir = folder
