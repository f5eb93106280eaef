"""Small logs for the tests of this folder."""

import pandas as pd

from towerline.config import Settings
from towerline.data import ITEM, TIME, USER, ingest
from towerline.schema import Schema

DAY = 86_400
START = 1_700_000_000


def schema(**changes):
    return Schema(**{"user": {"user_id": "id"}, "item": {"item_id": "id"}, **changes})


def settings(*overrides):
    return Settings.load(None, overrides)


def frame(rows, *more_columns):
    return pd.DataFrame(rows, columns=["user_id", "item_id", *more_columns])


def daily(days, each=10):
    """`each` users with an event a day, on items that never repeat."""
    rows = [(f"u{n}", f"i{day}", START + day * DAY + n) for day in range(days) for n in range(each)]
    return frame(rows, "at")


def read_text(folder, text, name="events.csv", **changes):
    """Ingest a file with this content."""
    file = folder / name
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return ingest(schema(**changes), file)


def pairs(log):
    events = log.events()
    return sorted(zip(events[USER], events[ITEM], strict=True))


def times(log):
    return [str(time) for time in sorted(pd.to_datetime(log.events()[TIME], unit="s"))]


def assert_same(one, other):
    for table in ("events", "users", "items"):
        pd.testing.assert_frame_equal(getattr(one, table)(), getattr(other, table)())
    assert one.profile.fingerprint == other.profile.fingerprint
    assert (one.split, one.seen) == (other.split, other.seen)
