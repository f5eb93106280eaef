"""Which workers a server has, and what each serves: a small file for each."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class WorkerState(NamedTuple):
    pid: int
    version: str | None = None
    data_time: float | None = None


class Roster:
    def __init__(self, scratch: Path) -> None:
        self._folder = scratch

    def write(self, worker: int, state: WorkerState) -> None:
        draft = self._file(worker).with_suffix(".draft")
        draft.write_text(json.dumps(state))
        draft.replace(self._file(worker))

    def remove(self, worker: int) -> None:
        self._file(worker).unlink(missing_ok=True)

    def read(self) -> list[WorkerState]:
        states = []
        for file in self._folder.glob("worker-*.json"):
            with suppress(FileNotFoundError):
                states.append(WorkerState(*json.loads(file.read_bytes())))
        return states

    def _file(self, worker: int) -> Path:
        return self._folder / f"worker-{worker}.json"
