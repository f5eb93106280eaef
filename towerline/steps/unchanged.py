"""Runs that bring nothing new: when they are skipped, and when the data is overdue."""

from contextlib import suppress
from datetime import timedelta
from itertools import groupby, pairwise

from towerline.dates import moment
from towerline.errors import TowerlineError
from towerline.registry import Lineage, Registry, Version
from towerline.runs.store import read_records
from towerline.steps.plan import method_of, recipe

# Data is overdue after three times its longest recent wait. The floor covers a long weekend, and
# until a wait is known, the export may be a monthly one.
_WAITS, _RECENT_WAITS = 3, 6
_SHORTEST, _UNKNOWN = timedelta(days=5), timedelta(days=35)
_EARLIER_RUNS = 2


def made_the_same_way(
    registry: Registry, versions: list[Version], today: Lineage, live: Version
) -> Version | None:
    """Versions later than the live one count too: else a run would undo a rollback."""
    for version in versions:
        later = version.lineage.started >= live.lineage.started
        if later and recipe(version.lineage) == recipe(today):
            with suppress(TowerlineError):  # A damaged one is worth making again.
                if version.id != live.id:
                    registry.fetch(version.id)
                return version
    return None


def check_not_overdue(
    registry: Registry, versions: list[Version], today: Lineage, overdue_days: float | None
) -> None:
    """Fail a run that is repeated as it stands, on an export whose events have clearly stopped."""
    made = sorted((version.lineage for version in versions), key=lambda lineage: lineage.started)
    arrivals = [next(same) for _, same in groupby(made, _news)]
    if not arrivals or _news(arrivals[-1]) != _news(today):
        return
    waits = [later.started - earlier.started for earlier, later in pairwise(arrivals)]
    allowed = max(_WAITS * max(waits[-_RECENT_WAITS:]), _SHORTEST) if waits else _UNKNOWN
    if overdue_days is not None:
        allowed = timedelta(days=overdue_days)
    since = arrivals[-1].started
    if today.started - since <= allowed or method_of(made[-1]) != method_of(today):
        return
    # Someone who runs old data again by hand is no schedule.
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


def _news(lineage: Lineage) -> object:
    """What changes whenever events arrive. With timestamps, a changed item table does not."""
    return lineage.newest_event or lineage.data_fingerprint
