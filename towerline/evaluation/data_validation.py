"""Data validation: the new data, compared with the live version's training data.

Behaviour can drift, but past events should not change. So the two are compared over the period that
both cover. Each user has equal weight, however many events they have.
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
from towerline.schema import Schema

END, SPAN, KEPT, UNCHANGED, COLUMNS, CATALOGUE = (
    "newest event",
    "days covered",
    "earlier events kept",
    "earlier events unchanged",
    "columns",
    "catalogue",
)
_MAX_MISSING_SHARE = 0.25
_SAMPLED_USERS, _SAMPLED_EVENTS = 10_000, 500
_MIN_USERS = 3
# A column is blank when its fill rate falls below this share of the live version's.
_BLANK_SHARE = 0.02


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
        users = sample(self.histories.ordinary_rows(), _SAMPLED_USERS, seed=0)
        return users, self.of(users, _SAMPLED_EVENTS)

    def share_outside_catalogue(self) -> float:
        """The share of recently active users whose last item is outside the catalogue."""
        last = self.of(np.flatnonzero(self.histories.lengths), last=1)
        latest = last.nlargest(int(np.clip(len(last) // 20, 30, 200)), "time")
        return 1 - self.in_catalogue[latest["item"]].mean()


def validate_data(
    log: EventLog, live: Retriever, profile: Profile, window_days: float | None, settings: Settings
) -> list[Check]:
    """`live` is the live version's serving model, made with `profile` and `window_days`."""
    columns = _check_columns(log.profile, profile)
    histories = Histories.from_log(log, log.user_ids, log.item_ids)
    today = _Events(histories, log.user_ids, log.item_ids, log.in_catalogue())
    earlier = _Events(live.histories, live.user_ids, live.item_ids, live.in_catalogue)
    timed = log.schema.clock == live.schema.clock == "time"
    live_sample, new_sample = (
        _matched_sample(earlier, today, timed),
        _matched_sample(today, earlier, timed),
    )
    # Another schema or window selects other rows, so missing events are expected.
    same_rows = _row_selection(log.schema) == _row_selection(live.schema)
    if not timed:
        return [*_check_untimed(live_sample, new_sample, same_rows), columns]
    checks = [_check_end(today.histories, earlier.histories)]
    if window_days == settings.data.window_days:
        checks.append(_check_span(today.histories, earlier.histories, settings.gate.floor))
    checks += [*_check_overlap(live_sample, new_sample, today, earlier, same_rows), columns]
    return [*checks, _check_catalogue(today, earlier)] if log.profile.outside_catalogue else checks


def _row_selection(schema: Schema) -> dict:
    return schema.without_metadata().model_dump(exclude={"user", "item", "context"})


def _matched_sample(source: _Events, other: _Events, timed: bool) -> pd.DataFrame:
    """A sample of `source`'s events. `found` is whether `other` has each, to within a day."""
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


def _missing_share(events: pd.DataFrame) -> float:
    """The share of a user's events that the other log lacks, as a mean over users."""
    by_user = events.groupby("user")["found"].mean()
    return 1 - by_user.mean() if len(by_user) >= _MIN_USERS else 0.0


def _check_end(today: Histories, live: Histories) -> Check:
    newest = int(today.times.max())
    dates = f"{instant(newest)}, and the live model's is of {instant(live.now)}"
    if newest >= live.now:
        return Check(name=END, passed=True, finding=f"of {dates}")
    finding = f"The export is older than the live model's: its newest event is of {dates}."
    return Check(name=END, passed=False, finding=finding)


def _check_span(today: Histories, live: Histories, floor: float) -> Check:
    # A few early users must not make the live model's log look long.
    arrivals = live.times[live.offsets[:-1][live.lengths > 0]]
    now = (today.now - today.times.min()) / DAY
    then = (live.now - np.quantile(arrivals, 0.05)) / DAY
    days = f"{now:,.1f} days, where the live model's covered {then:,.1f}"
    if now >= floor * then:
        return Check(name=SPAN, passed=True, finding=days)
    return Check(name=SPAN, passed=False, finding=f"The export is cut short: it covers {days}.")


def _check_overlap(
    live_sample: pd.DataFrame,
    new_sample: pd.DataFrame,
    today: _Events,
    earlier: _Events,
    same_rows: bool,
) -> list[Check]:
    first = max(int(each.histories.times.min()) for each in (today, earlier))
    last = min(each.histories.now for each in (today, earlier))
    if first >= last:
        return []
    # Recent days are checked separately: a gap there is a small share of a long log, but does the
    # most harm.
    latest = last - min(RECENT_SECONDS, (last - first) // 5)
    found = []
    for start in (first, latest):
        lost, added = (
            _missing_share(each[each["time"].between(start, last)])
            for each in (live_sample, new_sample)
        )
        found.append(_check_history(lost, added, same_rows, f"from {day(start)} to {day(last)}"))
    return next((checks for checks in found if not all(one.passed for one in checks)), found[0])


def _check_untimed(
    live_sample: pd.DataFrame, new_sample: pd.DataFrame, same_rows: bool
) -> list[Check]:
    """Without timestamps, new events may replace old ones, as in a rolling window."""
    lost, added = _missing_share(live_sample), _missing_share(new_sample)
    shortened = live_sample["user"][live_sample["user_found"] & ~live_sample["found"]].nunique()
    if same_rows and new_sample["found"].all() and shortened >= _MIN_USERS:
        finding = (
            "The export is older than the live model's: it has no new event, and lacks "
            f"{lost:.1%} of the events that the live model was trained on."
        )
        return [Check(name=END, passed=False, finding=finding)]
    return _check_history(lost, added, same_rows and lost - added > _MAX_MISSING_SHARE, "in all")


def _check_history(lost: float, added: float, same_rows: bool, when: str) -> list[Check]:
    lacks = f"{lost:.0%} of the live model's events {when} are missing"
    if min(lost, added) > _MAX_MISSING_SHARE:
        finding = (
            f"The export's past has changed, as when a column is scrambled or ids are rewritten: "
            f"{lacks}, and {added:.0%} of the export's are new to it."
        )
        return [Check(name=UNCHANGED, passed=False, finding=finding)]
    if same_rows and lost > _MAX_MISSING_SHARE:
        finding = f"The export is incomplete, as when files are missing: {lacks}."
        return [Check(name=KEPT, passed=False, finding=finding)]
    return [Check(name=KEPT, passed=True, finding=lacks)]


def _check_catalogue(today: _Events, earlier: _Events) -> Check:
    """Discontinued items stop getting events, so a real removal passes once newer data is in."""
    now, then = today.share_outside_catalogue(), earlier.share_outside_catalogue()
    shares = f"{now:.0%} of the latest users' last items, where the live model's lacked {then:.0%}"
    if now - then <= _MAX_MISSING_SHARE:
        return Check(name=CATALOGUE, passed=True, finding=f"lacks {shares}")
    finding = (
        f"The item table looks incomplete: it lacks {shares}. For a table that describes only "
        "some of the items, set data.catalogue=all."
    )
    return Check(name=CATALOGUE, passed=False, finding=finding)


def _check_columns(today: Profile, earlier: Profile) -> Check:
    blank = [
        f"'{name}' was filled in {1 - was.missing_share:.0%} of the rows"
        for name, column in today.columns.items()
        if (was := earlier.columns.get(name))
        and 1 - column.missing_share < _BLANK_SHARE * (1 - was.missing_share)
    ]
    if not blank:
        return Check(name=COLUMNS, passed=True, finding="none has turned blank")
    return Check(name=COLUMNS, passed=False, finding=f"A column is blank: {'; '.join(blank)}.")
