"""Data freshness: skipping a run whose inputs are unchanged, and failing one on stale data."""

from contextlib import suppress
from datetime import timedelta
from itertools import groupby, pairwise

from towerline.dates import moment
from towerline.errors import TowerlineError
from towerline.registry import Lineage, Registry, Version
from towerline.runs.store import read_records
from towerline.steps.plan import configuration_of, inputs_of

# Data is stale after three times the longest recent interval between updates. The minimum covers a
# long weekend. Until an interval is known, the default allows for a monthly export.
_INTERVAL_MULTIPLE, _RECENT_INTERVALS = 3, 6
_MIN_LIMIT, _DEFAULT_LIMIT = timedelta(days=5), timedelta(days=35)
_EARLIER_RUNS = 2


def find_identical_version(
    registry: Registry, versions: list[Version], today: Lineage, live: Version
) -> Version | None:
    """A version with the same inputs. Rolled-back ones count, or a run would undo a rollback."""
    for version in versions:
        later = version.lineage.started >= live.lineage.started
        if later and inputs_of(version.lineage) == inputs_of(today):
            with suppress(TowerlineError):  # A corrupt one is retrained.
                if version.id != live.id and version.files:  # A pruned one has none.
                    registry.fetch(version.id)
                return version
    return None


def check_freshness(
    registry: Registry, versions: list[Version], today: Lineage, overdue_days: float | None
) -> None:
    """Fail when repeated runs with one configuration have had no new events for too long."""
    made = sorted((version.lineage for version in versions), key=lambda lineage: lineage.started)
    arrivals = [next(same) for _, same in groupby(made, _data_watermark)]
    if not arrivals or _data_watermark(arrivals[-1]) != _data_watermark(today):
        return
    intervals = [later.started - earlier.started for earlier, later in pairwise(arrivals)]
    allowed = (
        max(_INTERVAL_MULTIPLE * max(intervals[-_RECENT_INTERVALS:]), _MIN_LIMIT)
        if intervals
        else _DEFAULT_LIMIT
    )
    if overdue_days is not None:
        allowed = timedelta(days=overdue_days)
    since = arrivals[-1].started
    if today.started - since <= allowed or configuration_of(made[-1]) != configuration_of(today):
        return
    # A single manual rerun on old data is not a stalled schedule.
    earlier_runs = [
        run
        for run in read_records(registry, _EARLIER_RUNS + 1)
        if since < run.started < today.started
    ]
    if len(earlier_runs) >= _EARLIER_RUNS:
        raise TowerlineError(
            f"the export is overdue: it has had no new event since the run of {moment(since)}, "
            f"{(today.started - since).days} days ago. Check the job that writes it; the live "
            "model stays. If such a wait is usual, raise retraining.overdue_days"
        )


def _data_watermark(lineage: Lineage) -> object:
    """A value that changes when events arrive. With timestamps, item table edits do not count."""
    return lineage.newest_event or lineage.data_fingerprint
