import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.logs import DAY, START, schema, settings
from towerline.data import ingest
from towerline.data.etl.outliers import TIME_OUTLIER
from towerline.robust import event_limit, robust_latest

TIMED = schema(timestamp="at")


def shop(days=60, users=300, each_day=100, seed=0):
    rng, size = np.random.default_rng(seed), days * each_day
    return rows(
        rng.integers(users, size=size),
        rng.integers(2_000, size=size),
        START + np.arange(size) * DAY // each_day,
    )


def rows(users, items, times):
    table = pd.DataFrame({"user_id": users, "item_id": items, "at": times})
    return table.astype({"user_id": str, "item_id": str})


@pytest.mark.parametrize(
    "stray",
    [
        rows([1], [1], [START + 4_000 * DAY]),
        rows([1], [1], [START + 90 * DAY]),
        rows([1], [1], [START + 64 * DAY]),
        rows([1], [1], [0]),
        rows(range(200), range(200), [0] * 200),
        rows(range(80), range(80), [START + 425 * DAY] * 80),
        rows(range(40), range(40), START + (70 + 50 * np.arange(40)) * DAY),
        rows([1] * 3_000, range(3_000), START + 90 * DAY + np.arange(3_000)),
    ],
    ids=["years", "a month", "days", "zero", "zeros", "a wrong year", "scattered", "one user"],
)
@pytest.mark.parametrize("window", [(), ("data.window_days=30",)])
def test_stray_times_are_counted_and_change_nothing_else(stray, window):
    clean = ingest(TIMED, shop(), settings=settings(*window))
    log = ingest(TIMED, pd.concat([shop(), stray]), settings=settings(*window))
    assert log.profile.dropped[TIME_OUTLIER] == len(stray)
    assert (log.profile.fingerprint, log.split) == (clean.profile.fingerprint, clean.split)
    assert "dated far from these" in log.profile.notes[-1]


@pytest.mark.parametrize(
    "events",
    [
        pd.concat([shop(), shop(2).assign(at=lambda events: events["at"] + 75 * DAY)]),
        pd.concat([shop(), shop(5).assign(at=lambda events: events["at"] + 900 * DAY)]),
        pd.concat([shop(), rows(range(20), range(20), START - 30 * DAY * np.arange(1, 21))]),
        shop(700, each_day=1)[::9],
    ],
    ids=["after a holiday", "after a relaunch", "a sparse start", "a sparse log"],
)
def test_pauses_are_no_reason_to_drop_events(events):
    assert TIME_OUTLIER not in ingest(TIMED, events).profile.dropped


def test_a_bot_shapes_neither_the_split_nor_the_seen_rule():
    burst = rows(["bot"] * 8_000, np.arange(8_000) % 5, START + 60 * DAY - 9_000 + np.arange(8_000))
    earlier = burst.assign(at=burst["at"] - 30 * DAY)
    clean, log = ingest(TIMED, shop()), ingest(TIMED, pd.concat([shop(), burst, earlier]))
    assert log.split.test_start == pytest.approx(clean.split.test_start, abs=3_600)
    assert log.split.validation_start == pytest.approx(clean.split.validation_start, abs=3_600)
    assert log.seen == clean.seen == "exclude"
    assert log.profile.events == clean.profile.events + 16_000


def test_users_are_sessions_where_few_come_back():
    sessions = shop().assign(user_id=np.arange(6_000) // 3)
    visitors = shop().assign(user_id=np.arange(6_000))
    assert ingest(TIMED, sessions).split.sessions
    assert not ingest(TIMED, shop()).split.sessions
    assert not ingest(TIMED, visitors).split.sessions


@given(st.lists(st.integers(1, 10**6), min_size=61), st.integers(1, 10**12))
def test_one_user_cannot_take_a_bound_past_the_others(values, extreme):
    joined = np.array([*values, extreme])
    assert robust_latest(np.array(values)) <= robust_latest(joined) <= max(values)
    assert event_limit(joined) <= max(200, 5 * max(values))
