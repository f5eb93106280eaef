"""What every step shares: logging, the run's record under the root, and error handling."""

import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from towerline.erasure.during_runs import erasing_afterwards
from towerline.errors import TowerlineError
from towerline.process import reduce_garbage_collection
from towerline.registry import Registry
from towerline.runs.liveness import monitor_step
from towerline.runs.record import Outcome, RunRecord
from towerline.runs.store import read_records, write_index
from towerline.steps import REFUSED, STARTED
from towerline.steps.events import EVENTS_VARIABLE, LISTENER, EventHandler, append_to
from towerline.steps.limits import time_limit, use_scratch_disk
from towerline.steps.secrets import load_secrets

logger = logging.getLogger(__name__)

STOPPED = "stopped from outside: cancelled or pre-empted"
_RUNS_IN_TREND = 60


class StepContext:
    """A run's record, kept under the root so that it outlives a failed or refused run."""

    def __init__(self, root: str, run_id: str, *, writes: bool = True) -> None:
        """When several processes run one step, `writes` is True for the chief only."""
        self.registry = Registry(root)
        self.summary = ""
        self.megabytes_with_child = 0.0
        self.writes = writes
        stored = self.registry.read_run(run_id)
        self.record = (
            RunRecord.from_json(stored) if stored else RunRecord(id=run_id, started=_now())
        )

    def begin(self, step: str) -> None:
        retried = {"outcome": "running", "reason": "", "finished": None}
        self.update(step=step, **retried if self.record.outcome == "failed" else {})

    def update(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self.write_file("record.json", self.record.model_dump_json(indent=2))

    def write_file(self, name: str, text: str) -> None:
        """Store a file in the run's folder."""
        if self.writes:
            self.registry.write_run(self.record.id, name, text.encode())

    def end(self, outcome: Outcome, reason: str = "") -> None:
        """Record how the run ended, and list it on the root's page of runs."""
        self.update(outcome=outcome, reason=reason, finished=_now())
        if self.writes and outcome == "failed" and self.record.evaluation:
            self.write_report()  # evaluate's report says that the model may go live
        if self.writes:
            write_index(self.registry)

    def render_report(self, record: RunRecord) -> str:
        """The HTML report of `record`, with the trend over the root's earlier runs."""
        from towerline.runs.report.html import html_report

        earlier = read_records(self.registry, _RUNS_IN_TREND)
        return html_report(record, [other for other in earlier if other.id != record.id])

    def write_report(self) -> str:
        """Render the report of the current record, and store it in the run's folder."""
        page = self.render_report(self.record)
        self.write_file("report.html", page)
        return page


@contextmanager
def step(name: str, root: str, run_id: str, *, writes: bool = True) -> Iterator[StepContext]:
    """Time a step and record how it ends. Any error becomes one line and exit status 1."""
    owns_process = LISTENER.get() is None
    started = STARTED if owns_process else time.perf_counter()
    if owns_process:
        reduce_garbage_collection()
    stopping = _sigterm_as_error() if owns_process else nullcontext()
    with _step_logging(name), erasing_afterwards(root, run_id), stopping:
        logger.info("%s started", name)
        run = None
        try:
            run = StepContext(root, run_id, writes=writes)
            run.begin(name)
            with monitor_step(run.registry.storage, run_id, heartbeat=writes), time_limit(name):
                use_scratch_disk()
                load_secrets()
                yield run
            seconds = round(time.perf_counter() - started, 2)
            megabytes = max(peak_megabytes(), run.megabytes_with_child)
            run.update(
                seconds=run.record.seconds | {name: seconds},
                peak_memory_mb=run.record.peak_memory_mb | {name: megabytes},
            )
        except Exception as error:
            cause = cause_of(error)
            event = {"kind": "failed", "text": cause}
            logger.info("%s failed: %s", name, cause, extra={"event": event})
            if run and run.record.outcome == "running":
                # The root may be the very thing that failed, and the cause is logged already.
                with suppress(TowerlineError, OSError):
                    run.end("failed", cause)
            raise SystemExit(1) from None
        logger.info(
            "%s finished in %.1f s and %d MB: %s",
            *(name, seconds, megabytes, run.summary),
            extra={"event": {"kind": "finished", "seconds": seconds, "text": run.summary}},
        )


def refuse(name: str, reason: str) -> NoReturn:
    """Fail the step, so that the platform's alerts fire."""
    logger.info(
        "%s refused: %s", name, reason, extra={"event": {"kind": "refused", "text": reason}}
    )
    raise SystemExit(REFUSED)


def cause_of(error: Exception) -> str:
    if isinstance(error, TowerlineError | OSError):
        return " ".join(str(error).splitlines())
    logger.info("an unexpected error", exc_info=error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:1000]}"


@contextmanager
def _sigterm_as_error() -> Iterator[None]:
    """Pre-emption and cancelling arrive as SIGTERM, which would otherwise leave no record."""

    def stop(*_: object) -> NoReturn:
        raise TowerlineError(STOPPED)

    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + super().format(record)


@contextmanager
def _step_logging(name: str) -> Iterator[None]:
    """Log plain text to stdout, and structured events too if the local runner asks for them."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout)]
    handlers[0].setFormatter(_PlainFormatter())
    if events := os.environ.get(EVENTS_VARIABLE):
        handlers.append(EventHandler(name, append_to(events)))
    if listen := LISTENER.get():
        handlers = [EventHandler(name, listen)]
    library = logging.getLogger("towerline")
    earlier = library.handlers, library.propagate, library.level
    library.handlers, library.propagate = handlers, False
    library.setLevel(logging.INFO)
    try:
        yield
    finally:
        library.handlers, library.propagate, level = earlier
        library.setLevel(level)
        for handler in handlers:
            handler.close()


def peak_megabytes(of: int = resource.RUSAGE_SELF) -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return float(resource.getrusage(of).ru_maxrss // unit)


def _now() -> datetime:
    return datetime.now(UTC)
