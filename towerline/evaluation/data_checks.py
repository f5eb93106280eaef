"""Today's export beside the events that the live version was trained on.

The world can change any figure of a model, but not the past. So an export is judged by the days
that both cover, and every user counts equally, however many events they have.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from towerline.config import Settings
from towerline.data import EventLog, Profile
from towerline.dates import DAY, day, instant
from towerline.evaluation.holdout import RECENT_SECONDS, sample
from towerline.evaluation.verdict import Check
from towerline.features import Histories
from towerline.retrieval import Retriever
from towerline.robust import event_limit
from towerline.schema import Schema

END, SPAN, KEPT, UNCHANGED, COLUMNS, CATALOGUE = (
    "newest event",
    "days covered",
    "earlier events kept",
    "earlier events unchanged",
    "columns",
    "catalogue",
)
_MOST_LOST = 0.25
_SAMPLED_USERS, _SAMPLED_EVENTS = 10_000, 500
_FEWEST_USERS = 3
# A column that keeps under this share of its values has turned blank.
_BLANK = 0.02


@dataclass(frozen=True)
class _Events:
    """Histories, with the ids that their codes stand for."""

    histories: Histories
    user_ids: pd.Index
    item_ids: pd.Index
    in_catalogue: np.ndarray

    def of(self, users: np.ndarray, last: int | None = None) -> pd.DataFrame:
        """A row for each event of these user codes. `user` is a position in `users`."""
        taken = self.histories.take(users, last)
        return pd.DataFrame({"user": taken.rows, "item": taken.items, "time": taken.times})

    def sampled(self) -> tuple[np.ndarray, pd.DataFrame]:
        lengths = self.histories.lengths
        ordinary = np.flatnonzero((lengths > 0) & (lengths <= event_limit(lengths)))
        users = sample(ordinary, _SAMPLED_USERS, seed=0)
        return users, self.of(users, _SAMPLED_EVENTS)

    def share_unlisted(self) -> float:
        """The share of the latest users whose last item is outside the catalogue."""
        last = self.of(np.flatnonzero(self.histories.lengths), last=1)
        latest = last.nlargest(int(np.clip(len(last) // 20, 30, 200)), "time")
        return 1 - self.in_catalogue[latest["item"]].mean()


def check_export(
    log: EventLog, live: Retriever, profile: Profile, window_days: float | None, settings: Settings
) -> list[Check]:
    """`live` is the live version's serving model, made with `profile` and `window_days`."""
    columns = _columns(log.profile, profile)
    histories = Histories.from_log(log, log.user_ids, log.item_ids)
    today = _Events(histories, log.user_ids, log.item_ids, log.in_catalogue())
    earlier = _Events(live.histories, live.user_ids, live.item_ids, live.in_catalogue)
    timed = log.schema.clock == live.schema.clock == "time"
    theirs, ours = _looked_up(earlier, today, timed), _looked_up(today, earlier, timed)
    # Another schema or window is a choice of other rows, so what is missing is no loss.
    same_rows = _rows_chosen(log.schema) == _rows_chosen(live.schema)
    if not timed:
        return [*_without_times(theirs, ours, same_rows), columns]
    checks = [_end(today.histories, earlier.histories)]
    if window_days == settings.data.window_days:
        checks.append(_span(today.histories, earlier.histories, settings.gate.floor))
    checks += [*_on_shared_days(theirs, ours, today, earlier, same_rows), columns]
    return [*checks, _catalogue(today, earlier)] if log.profile.outside_catalogue else checks


def _rows_chosen(schema: Schema) -> dict:
    return schema.meaning().model_dump(exclude={"user", "item", "context"})


def _looked_up(source: _Events, other: _Events, timed: bool) -> pd.DataFrame:
    """A sample of `source`'s events. `found` says if `other` has each, give or take a day."""
    users, events = source.sampled()
    codes = other.user_ids.get_indexer(source.user_ids[users])
    events["item"] = other.item_ids.get_indexer(source.item_ids)[events["item"]].astype(np.int32)
    events["user_found"] = np.append(other.histories.lengths, 0)[codes][events["user"]] > 0
    candidates = other.of(codes).assign(found=True).sort_values("time")
    matched = pd.merge_asof(
        events.sort_values("time"),
        candidates,
        on="time",
        by=["user", "item"],
        tolerance=DAY if timed else None,
        direction="nearest",
    )
    return matched.assign(found=matched["found"].notna())


def _missing(events: pd.DataFrame) -> float:
    """The share of a user's events that the other log lacks, as a mean over users."""
    by_user = events.groupby("user")["found"].mean()
    return 1 - by_user.mean() if len(by_user) >= _FEWEST_USERS else 0.0


def _end(today: Histories, live: Histories) -> Check:
    newest = int(today.times.max())
    dates = f"{instant(newest)}, and the live model's is of {instant(live.now)}"
    if newest >= live.now:
        return Check(name=END, passed=True, finding=f"of {dates}")
    finding = f"The export is older than the live model's: its newest event is of {dates}."
    return Check(name=END, passed=False, finding=finding)


def _span(today: Histories, live: Histories, floor: float) -> Check:
    # A few early users must not make the live model's log look long.
    arrivals = live.times[live.offsets[:-1][live.lengths > 0]]
    now = (today.now - today.times.min()) / DAY
    then = (live.now - np.quantile(arrivals, 0.05)) / DAY
    days = f"{now:,.1f} days, where the live model's covered {then:,.1f}"
    if now >= floor * then:
        return Check(name=SPAN, passed=True, finding=days)
    return Check(name=SPAN, passed=False, finding=f"The export is cut short: it covers {days}.")


def _on_shared_days(
    theirs: pd.DataFrame, ours: pd.DataFrame, today: _Events, earlier: _Events, same_rows: bool
) -> list[Check]:
    first = max(int(each.histories.times.min()) for each in (today, earlier))
    last = min(each.histories.now for each in (today, earlier))
    if first >= last:
        return []
    # A gap in the latest days is small beside a long log, and does the most harm.
    latest = last - min(RECENT_SECONDS, (last - first) // 5)
    found = []
    for start in (first, latest):
        lost, foreign = (
            _missing(each[each["time"].between(start, last)]) for each in (theirs, ours)
        )
        found.append(_history(lost, foreign, same_rows, f"from {day(start)} to {day(last)}"))
    return next((checks for checks in found if not all(one.passed for one in checks)), found[0])


def _without_times(theirs: pd.DataFrame, ours: pd.DataFrame, same_rows: bool) -> list[Check]:
    """With no days to go by, new events may stand in for old ones, as in a rolling window."""
    lost, foreign = _missing(theirs), _missing(ours)
    shortened = theirs["user"][theirs["user_found"] & ~theirs["found"]].nunique()
    if same_rows and ours["found"].all() and shortened >= _FEWEST_USERS:
        finding = (
            "The export is older than the live model's: it has no new event, and lacks "
            f"{lost:.1%} of the events that the live model was trained on."
        )
        return [Check(name=END, passed=False, finding=finding)]
    return _history(lost, foreign, same_rows and lost - foreign > _MOST_LOST, "in all")


def _history(lost: float, foreign: float, same_rows: bool, when: str) -> list[Check]:
    lacks = f"{lost:.0%} of the live model's events {when} are missing"
    if min(lost, foreign) > _MOST_LOST:
        finding = (
            f"The export's past has changed, as when a column is scrambled or ids are rewritten: "
            f"{lacks}, and {foreign:.0%} of the export's are new to it."
        )
        return [Check(name=UNCHANGED, passed=False, finding=finding)]
    if same_rows and lost > _MOST_LOST:
        finding = f"The export is incomplete, as when files are missing: {lacks}."
        return [Check(name=KEPT, passed=False, finding=finding)]
    return [Check(name=KEPT, passed=True, finding=lacks)]


def _catalogue(today: _Events, earlier: _Events) -> Check:
    """People stop taking what was really withdrawn, so that passes once newer events are in."""
    now, then = today.share_unlisted(), earlier.share_unlisted()
    shares = f"{now:.0%} of the latest users' last items, where the live model's lacked {then:.0%}"
    if now - then <= _MOST_LOST:
        return Check(name=CATALOGUE, passed=True, finding=f"lacks {shares}")
    finding = (
        f"The item table looks incomplete: it lacks {shares}. For a table that describes only "
        "some of the items, set data.catalogue=all."
    )
    return Check(name=CATALOGUE, passed=False, finding=finding)


def _columns(today: Profile, earlier: Profile) -> Check:
    blank = [
        f"'{name}' was filled in {1 - was.missing_share:.0%} of the rows"
        for name, column in today.columns.items()
        if (was := earlier.columns.get(name))
        and 1 - column.missing_share < _BLANK * (1 - was.missing_share)
    ]
    if not blank:
        return Check(name=COLUMNS, passed=True, finding="none has turned blank")
    return Check(name=COLUMNS, passed=False, finding=f"A column is blank: {'; '.join(blank)}.")
