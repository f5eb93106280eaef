"""Structured events about a running step, for the progress display of `towerline run`.

Code reports one by logging with `extra={"event": {...}}`, holding the fields of `StepEvent` other
than `step`. Every warning is an event too.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

EVENTS_VARIABLE = "TOWERLINE_STEP_EVENTS"
"""Names the file that events are appended to, as JSON lines. Only the local runner sets it."""


class StepEvent(BaseModel, frozen=True):
    step: str
    kind: Literal["launched", "progress", "warning", "finished", "failed", "refused", "exited"]
    """The local runner reports `launched` and `exited` (with status 0) for any component."""
    text: str = ""
    done: int = 0
    total: int = 0
    seconds: float = 0


Listener = Callable[[StepEvent], None]
LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)
"""Set where steps run inside another program, whose signals and output they must leave alone."""


@contextmanager
def in_process(listen: Listener) -> Iterator[None]:
    with LISTENER.set(listen):
        yield


def append_to(file: str) -> Listener:
    def append(event: StepEvent) -> None:
        with Path(file).open("a", encoding="utf-8") as events:
            events.write(f"{event.model_dump_json()}\n")

    return append


class EventHandler(logging.Handler):
    """Passes on the events among a step's log records."""

    def __init__(self, step: str, listen: Listener) -> None:
        super().__init__()
        self._step, self._listen = step, listen

    def filter(self, record: logging.LogRecord) -> bool:
        return hasattr(record, "event") or record.levelno >= logging.WARNING

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "event", None) or {"kind": "warning", "text": record.getMessage()}
        with suppress(OSError):  # A full disk must not hide the step's own error.
            self._listen(StepEvent(step=self._step, **fields))
