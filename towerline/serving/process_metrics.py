"""Prometheus's standard process metrics, over a supervisor and its workers. Linux only."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from prometheus_client import Metric, ProcessCollector

from towerline.serving.roster import Roster

_CPU, _RESIDENT = "process_cpu_seconds", "process_resident_memory_bytes"
# The others are summed. Each process has a limit of its own on open files.
_COMBINED_BY: dict[str, Callable[[list[float]], float]] = {
    "process_start_time_seconds": min,
    "process_open_fds": max,
    "process_max_fds": min,
}


class ProcessTreeCollector:
    def __init__(self, supervisor: int, roster: Roster) -> None:
        self._supervisor, self._roster = supervisor, roster

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        values: dict[str, list[float]] = defaultdict(list)
        for pid in (self._supervisor, *(state.pid for state in self._roster.read())):
            for family in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                families[family.name] = family
                value = family.samples[0].value
                with suppress(OSError, IndexError):  # The process has just ended.
                    value = _proportional_bytes(pid) if family.name == _RESIDENT else value
                values[family.name].append(value)
        with suppress(OSError):
            values[_CPU].append(_seconds_of_ended_children(self._supervisor))
        for name, family in families.items():
            combined = _COMBINED_BY.get(name, sum)(values[name])
            family.samples = [family.samples[0]._replace(value=combined)]
            yield family


def _proportional_bytes(pid: int) -> int:
    """PSS, whose sum over processes counts a shared page once."""
    summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(r"^Pss:\s+(\d+) kB", summary, re.MULTILINE)[0]) * 1024


def _seconds_of_ended_children(pid: int) -> float:
    """Without them the counter would fall when a worker is replaced."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
