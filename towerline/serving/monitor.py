"""The server's Prometheus metrics, which are the same whichever worker is asked."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from towerline.serving.process_metrics import ProcessTreeCollector
from towerline.serving.roster import Roster, WorkerState

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Monitor:
    """In a supervisor's workers, prometheus_client keeps counts in files, which are summed."""

    def __init__(self, scratch: Path, worker: int | None = None) -> None:
        self._roster, self._worker = Roster(scratch), worker or 0
        self._roster.write(self._worker, WorkerState(os.getpid()))
        self.registry = CollectorRegistry()
        self.registry.register(self)
        if worker is None:
            ProcessCollector(registry=self.registry)
        else:
            self.registry.register(ProcessTreeCollector(os.getppid(), self._roster))
            MultiProcessCollector(self.registry)
        own = self.registry if worker is None else None
        self.requests = Histogram(
            "towerline_request_seconds",
            "Time taken to answer.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=own,
        )
        self.lists = Counter(
            "towerline_lists", "Lists given, personal or fallback.", ["kind"], registry=own
        )
        self.failed_loads = Counter(
            "towerline_failed_loads", "Failed attempts to follow the live version.", registry=own
        )

    def serving(self, version: str, data_time: float | None) -> None:
        self._roster.write(self._worker, WorkerState(os.getpid(), version, data_time))

    def versions(self) -> list[str]:
        """Those that any worker serves: one, or two during a switch."""
        return sorted({state.version for state in self._roster.read() if state.version})

    def collect(self) -> Iterator[Metric]:
        model = InfoMetricFamily("towerline_model", "The version being served.")
        for version in self.versions():
            model.add_metric([], {"version": version})
        yield model
        ready = [state for state in self._roster.read() if state.version]
        yield GaugeMetricFamily("towerline_workers", "Processes that have a model.", len(ready))
        if times := [state.data_time for state in ready if state.data_time is not None]:
            yield GaugeMetricFamily(
                "towerline_data_age_seconds",
                "Time since the newest event or, without timestamps, since the log was read.",
                max(time.time() - min(times), 0),
            )
