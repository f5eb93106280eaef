"""A sample of the events whose roles are known."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from towerline.data.inference.dependencies import agreement
from towerline.data.inference.suggestions import numbers_of

# Prices and titles change now and then, so an item's columns need not be quite constant.
_MIN_CONSTANCY = {"user": 0.9, "item": 0.6}


@dataclass(frozen=True)
class SampledLog:
    rows: pd.DataFrame
    roles: dict[str, str]
    """The column of each role that the log has."""

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """One row for each user and item, as repeats of a pair agree on nearly everything."""
        return self.rows.drop_duplicates([self.roles["user"], self.roles["item"]])

    def constancy(self, name: str, side: str) -> float | None:
        """How constant the column is per user or per item, measured by `agreement`."""
        key, time = self.roles[side], self.roles.get("timestamp") or self.roles.get("order")
        ids = [self.roles["user"], self.roles["item"]]
        needed = list(dict.fromkeys([*ids, name, time or name]))
        rows = self.rows[needed].dropna(subset=[key, name]).drop_duplicates(ids)
        if time and (side == "user" or "timestamp" in self.roles):
            # The rows of one basket agree on everything, so prefer pairs from different moments.
            moments = rows.drop_duplicates([key, time])
            rows = moments if moments[key].duplicated().mean() > 0.05 else rows
        return agreement(rows, key, name)

    def owner(self, name: str) -> str | None:
        """The side, "user" or "item", for which the column stays the same."""
        constancy = {side: self.constancy(name, side) or 0 for side in _MIN_CONSTANCY}
        side = max(constancy, key=constancy.__getitem__)
        return side if constancy[side] >= _MIN_CONSTANCY[side] else None

    def predicts(self, name: str, side: str) -> float:
        """How well the column's value predicts the user or the item."""
        other = self.roles["item" if side == "user" else "user"]
        rows = self.rows[[name, other, self.roles[side]]].drop_duplicates([name, other])
        return agreement(rows, name, self.roles[side], by_key=True) or 0

    def is_period(self, name: str) -> bool:
        """Whether each value covers its own contiguous time range, as a week number does."""
        if not (clock := self.roles.get("timestamp") or self.roles.get("order")):
            return False
        rows = self.rows[[clock, name]].dropna().drop_duplicates()
        if (numbers := numbers_of(rows[clock])).notna().all():
            rows[clock] = numbers
        values = rows.sort_values([clock, name])[name]
        return values.nunique() > 2 and (values != values.shift()).sum() < 1.2 * values.nunique()
