"""What really happens in the shop, and what each day's export says of it."""

from pathlib import Path

import numpy as np
import pandas as pd

from towerline.data.example import write_example

DAYS, FIRST_DAY, FOLLOWING_DAYS = 90, 43, 7
SALE_DAYS, SALE_FACTOR, BOT_DAYS, BOT_EVENTS = 5, 3, 4, 8_000
BROKEN = {
    "an export 2 days old",
    "an export 40 days old",
    "a scrambled export",
    "a scrambled last day",
    "a third of the users missing",
}
TROUBLES = [
    *sorted(BROKEN),
    "a sale",
    "a bot",
    "a stray time",
    "a late partition",
    "a rollback",
    "a killed step",
]


class World:
    """Each trouble starts on a day of its own, drawn by the seed."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.shop, self._random = write_example(folder, seed=seed), np.random.default_rng(seed)
        events = pd.read_csv(self.shop.events, parse_dates=["timestamp"])
        self._start = events["timestamp"].min().floor("D") + pd.Timedelta(days=FIRST_DAY)
        # The last weeks stay quiet, so that each trouble's aftermath is seen.
        starts = 3 + 6 * np.arange(len(TROUBLES)) + self._random.integers(2, size=len(TROUBLES))
        self.starts = dict(zip(TROUBLES, self._random.permutation(starts).tolist(), strict=True))
        self.events = pd.concat([events, self._sale(events)], ignore_index=True)
        self._bot = self._bot_events(events)

    def trouble(self, day: int) -> str:
        lengths = {"a sale": SALE_DAYS, "a bot": BOT_DAYS, "a scrambled export": 2}
        found = [n for n, start in self.starts.items() if 0 <= day - start < lengths.get(n, 1)]
        return found[0] if found else ""

    def following(self, day: int) -> pd.DataFrame:
        """The events of the week after the run of `day`, which show interest."""
        ahead = (self._day_of(self.events) - day).between(1, FOLLOWING_DAYS)
        return self.events[ahead & (self.events["event_type"] != "return")]

    def export(self, day: int) -> pd.DataFrame:
        trouble = self.trouble(day)
        # The live model's own export is a day old.
        behind = {"an export 2 days old": 3, "an export 40 days old": 41}.get(trouble, 0)
        rows = self.events[self._day_of(self.events) <= day - behind].copy()
        days = self._day_of(rows)
        if trouble.startswith("a scrambled"):
            hit = (days == day) | (trouble == "a scrambled export")
            rows.loc[hit, "item_id"] = self._random.permutation(rows["item_id"][hit])
        if trouble == "a third of the users missing":
            rows = rows[rows["user_id"].str[1:].astype(int) % 3 > 0]
        if trouble == "a bot":  # Afterwards somebody removes its rows.
            rows = pd.concat([rows, self._bot])
        if day >= self.starts["a stray time"]:  # Nobody ever removes this one.
            rows = pd.concat([rows, rows[:1].assign(timestamp=pd.Timestamp("2035-01-01"))])
        # That day's file misses its own run and the next, and arrives after the following day's.
        if 0 <= day - self.starts["a late partition"] <= 1:
            rows = rows[self._day_of(rows) != self.starts["a late partition"]]
        return rows

    def _day_of(self, events: pd.DataFrame) -> pd.Series:
        return (events["timestamp"] - self._start).dt.days

    def _sale(self, events: pd.DataFrame) -> pd.DataFrame:
        """Three items take three quarters of the events for some days."""
        usual = events[(self._day_of(events) - self.starts["a sale"]).between(0, SALE_DAYS - 1)]
        sale = pd.concat([usual] * SALE_FACTOR)
        items = self._random.choice(events["item_id"].unique(), 3, replace=False)
        return sale.assign(
            user_id=self._random.choice(events["user_id"], len(sale)),
            item_id=self._random.choice(items, len(sale)),
            event_type="purchase",
        )

    def _bot_events(self, events: pd.DataFrame) -> pd.DataFrame:
        """One user, in the last three hours of a day."""
        midnight = self._start + pd.Timedelta(days=self.starts["a bot"] + 1)
        seconds = pd.to_timedelta(self._random.integers(1, 3 * 3_600, BOT_EVENTS), unit="s")
        items = self._random.choice(events["item_id"].unique()[-40:], BOT_EVENTS)
        columns = {"user_id": "bot", "item_id": items, "timestamp": midnight - seconds}
        return pd.DataFrame(columns).assign(event_type="view", device="laptop")
