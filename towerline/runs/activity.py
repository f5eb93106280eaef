"""Which runs still need what lies under the root."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.liveness import HEARTBEAT_TIMEOUT, LOCK, is_alive
from towerline.runs.record import RunRecord
from towerline.runs.store import read_record
from towerline.storage.locations import parallel_map

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
# After a run's outcome is recorded, a platform still stores outputs and starts the gate.
_WINDING_UP = timedelta(minutes=10)


@dataclass(frozen=True)
class Activity:
    """An ended run whose record cannot be read has a blank one here."""

    records: dict[str, RunRecord]
    under_way: set[str]
    may_go_on: set[str]
    """Those, and the runs that a platform may still retry or is winding up."""

    @classmethod
    def read(cls, registry: Registry) -> Self:
        states = parallel_map(lambda run_id: _state(registry, run_id), registry.run_ids())
        return cls(
            {record.id: record for record, _, _ in states},
            {record.id for record, under_way, _ in states if under_way},
            {record.id for record, under_way, may_go_on in states if under_way or may_go_on},
        )

    def unfinished(self, runs: set[str]) -> list[RunRecord]:
        """Those of `runs` that may still train or evaluate."""
        records = (self.records[run_id] for run_id in sorted(runs))
        return [record for record in records if record.outcome in ("running", "failed")]

    def compared_versions(self, runs: set[str]) -> set[str]:
        """The versions that `runs` start from and are compared with."""
        return {record.live_version for record in self.unfinished(runs) if record.live_version}


def is_old(version_id: str) -> bool:
    """A version made without a run, as by `models add-items`, has only the time in its id."""
    with suppress(ValueError):
        started = datetime.strptime(version_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
        return datetime.now(UTC) - started > HEARTBEAT_TIMEOUT
    return False


def _state(registry: Registry, run_id: str) -> tuple[RunRecord, bool, bool]:
    def shows_life() -> bool:
        return is_alive(registry.storage, run_id, _LONG_AGO)

    try:
        record = read_record(registry, run_id)
    except TowerlineError:
        if shows_life() and registry.read_run(run_id) is not None:
            raise TowerlineError(
                f"run {run_id} may be under way, and its record cannot be read; try again once it "
                "has ended"
            ) from None
        return RunRecord(id=run_id, started=_LONG_AGO, outcome="failed"), False, False
    if record.outcome == "running":
        return record, True, True
    if not shows_life():
        return record, False, False
    holds_lock = registry.read_run(run_id, LOCK) is not None
    just_ended = record.finished is not None and datetime.now(UTC) - record.finished < _WINDING_UP
    under_way = holds_lock or _lacks_shards(registry, record)
    return record, under_way, just_ended or record.outcome == "failed"


def _lacks_shards(registry: Registry, record: RunRecord) -> bool:
    """Bulk lists are written after the outcome is recorded."""
    bulk = record.settings.get("bulk", {})
    if not (record.outcome == "promoted" and bulk.get("enabled")):
        return False
    return len(list(registry.storage.keys(f"lists/{record.id}/part-"))) < bulk["shards"]
