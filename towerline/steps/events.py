"""Structured events about a running step, for the progress display of `towerline run`.

Code reports one by logging with `extra={"event": {...}}`, holding the fields of `StepEvent` other
than `step`. Every warning is an event too.
"""

import logging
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


class EventHandler(logging.FileHandler):
    """Appends the events among a step's log records to a file."""

    def __init__(self, step: str, file: str) -> None:
        super().__init__(file, encoding="utf-8")
        self._step = step

    def filter(self, record: logging.LogRecord) -> bool:
        return hasattr(record, "event") or record.levelno >= logging.WARNING

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "event", None) or {"kind": "warning", "text": record.getMessage()}
        return StepEvent(step=self._step, **fields).model_dump_json()
