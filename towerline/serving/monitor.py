"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Monitor:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "towerline_request_seconds",
            "Time taken to answer.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.lists = Counter(
            "towerline_lists", "Lists given, personal or fallback.", ["kind"], registry=registry
        )
        self.model = Info("towerline_model", "The version being served.", registry=registry)
        self.failed_loads = Counter(
            "towerline_failed_loads",
            "Failed attempts to follow the live version.",
            registry=registry,
        )
