import pandas as pd
import pytest

from tests.data.logs import DAY, daily, schema
from towerline.data import ingest
from towerline.data.etl import repeats

TIMED = schema(timestamp="at")


def reloaded(events, times=3):
    return pd.concat([events.assign(at=events["at"] + 60 * n) for n in range(times)])


def test_reloads_do_not_allow_seen_items_where_users_have_several_visits():
    log = ingest(TIMED, reloaded(daily(30)))
    assert (log.seen, log.profile.visit_repeat_share) == ("exclude", 0)
    assert log.profile.repeat_share == pytest.approx(2 / 3)


def test_nor_do_reloads_drown_the_repeats_of_later_visits(monkeypatch):
    monkeypatch.setattr(repeats, "_SAMPLED_EVENTS", 1000)
    events = daily(30).replace({f"i{day}": "i0" for day in range(0, 30, 5)})
    log = ingest(TIMED, reloaded(events, 10))
    assert (log.seen, log.profile.visit_repeat_share) == ("allow", pytest.approx(5 / 30))


def test_a_habit_without_a_day_s_pause_is_repeats():
    events = daily(30).assign(item_id="a")
    assert (
        ingest(TIMED, pd.concat([events, events.assign(at=events["at"] + DAY // 2)])).seen
        == "allow"
    )


def test_where_users_are_sessions_repeats_within_them_decide():
    events = daily(30)
    log = ingest(TIMED, reloaded(events.assign(user_id=events.user_id + events.item_id)))
    assert (log.seen, log.profile.visit_repeat_share) == ("allow", None)
