"""Summary statistics of a log, and their drift from an earlier log."""

from pydantic import BaseModel

# A change is notable above this factor for a count, and this difference for a share.
_NOTABLE_FACTOR, _NOTABLE_SHARE = 1.5, 0.1


class ColumnProfile(BaseModel):
    """The statistics of one feature, over users, items or (for context) events."""

    type: str
    missing_share: float
    mean: float | None = None
    deviation: float | None = None
    """With `mean`, for numbers."""
    top: dict[str, float] = {}
    """For categories, the share of each of the commonest values."""


class Profile(BaseModel):
    """The statistics of one snapshot of a log."""

    rows: int
    """Rows read: the events plus all that was dropped."""
    events: int
    users: int
    items: int
    first_time: int | None = None
    last_time: int | None = None
    """Epoch seconds, where the log has timestamps."""
    repeat_share: float
    """The share of events whose user had that item before, excluding outlier users."""
    visit_repeat_share: float | None = None
    """The same with repeats within a day taken as one event, where users have several visits."""
    dislikes: int = 0
    """The number of (user, item) pairs with an active dislike."""
    outside_catalogue: int = 0
    """The items that the item table lacks, which are trained on but never recommended."""
    event_types: dict[str, int] = {}
    dropped: dict[str, int] = {}
    """Rows left out, by reason."""
    columns: dict[str, ColumnProfile] = {}
    """By section and name, such as `item.price`."""
    notes: list[str] = []
    fingerprint: str
    """Equal for logs with the same schema and content, whatever their row order and files."""

    @property
    def deciding_repeats(self) -> float:
        """The share of repeats that decides whether lists may hold seen items."""
        return self.repeat_share if self.visit_repeat_share is None else self.visit_repeat_share


class Change(BaseModel):
    """One statistic in the current profile and in the earlier one."""

    name: str
    before: float
    now: float
    notable: bool
    """Whether it moved further than logs usually do from one run to the next."""


def drift(profile: Profile, earlier: Profile) -> list[Change]:
    """The statistics that differ from `earlier`, the notable ones first."""
    changes = []
    for name in ("events", "users", "items"):
        before, now = getattr(earlier, name), getattr(profile, name)
        notable = max(before, now) > _NOTABLE_FACTOR * min(before, now)
        changes.append(Change(name=name, before=before, now=now, notable=notable))
    old, new = _shares(earlier), _shares(profile)
    for name in old | new:
        before, now = old.get(name, 0), new.get(name, 0)
        notable = abs(now - before) > _NOTABLE_SHARE
        changes.append(Change(name=name, before=before, now=now, notable=notable))
    for name, column in profile.columns.items():
        was = earlier.columns.get(name)
        if was and was.mean is not None and column.mean is not None:
            notable = abs(column.mean - was.mean) > (was.deviation or 0) / 2
            changes.append(
                Change(name=f"mean of {name}", before=was.mean, now=column.mean, notable=notable)
            )
    moved = [c for c in changes if c.notable or round(c.before, 3) != round(c.now, 3)]
    return sorted(moved, key=lambda change: not change.notable)


def _shares(profile: Profile) -> dict[str, float]:
    shares = {"share of repeats": profile.repeat_share}
    if profile.outside_catalogue:
        shares["share of items outside the catalogue"] = profile.outside_catalogue / profile.items
    for kind, count in profile.event_types.items():
        shares[f"share of '{kind}' events"] = count / sum(profile.event_types.values())
    for reason, count in profile.dropped.items():
        shares[f"share of rows dropped: {reason}"] = count / profile.rows
    for name, column in profile.columns.items():
        shares[f"share missing in {name}"] = column.missing_share
        shares |= {f"share of '{value}' in {name}": share for value, share in column.top.items()}
    return shares
