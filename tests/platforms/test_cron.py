from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from towerline import TowerlineError
from towerline.platforms.cron import Cron

FRIDAY_NOON = datetime(2026, 3, 27, 12, tzinfo=UTC)


def test_firing_times_keep_the_local_hour_when_summer_time_starts():
    times = Cron("0 4 * * *", "Europe/Paris").next_times(FRIDAY_NOON)
    assert [f"{time.astimezone(UTC):%d %H}" for time in times] == ["28 03", "29 02", "30 02"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [("0 3 * * 7", "0 3 * * 0"), ("0  3 * jan 5-7", "0 3 * JAN 0,5,6"), ("*/15 * */2 * *",) * 2],
)
def test_translation(written, sent):
    assert Cron(written).expression == sent


@given(
    day=st.sampled_from(["*", "1", "10-20"]),
    weekdays=st.lists(st.integers(0, 7), min_size=2, max_size=2).map(sorted),
    step=st.integers(1, 4),
)
def test_translation_never_moves_a_firing_time(day, weekdays, step):
    written = f"0 3 {day} * {weekdays[0]}-{weekdays[1]}/{step}"
    sent = Cron(written).expression
    assert "7" not in sent.split()[4]
    first, second = (list(islice(CronSim(text, FRIDAY_NOON), 20)) for text in (written, sent))
    assert first == second


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "five fields"),
        ("@daily", "five fields"),
        ("60 3 * * *", "bad minute"),
        ("0 3 31 2 *", "bad day-of-month"),
        ("0 3 L * *", "'L'"),
        ("0 3 * * 1#2", "'1#2'"),
        ("0 3 */2 * MON", "disagree"),
    ],
)
def test_what_a_platform_would_misread_is_refused(text, message):
    with pytest.raises(TowerlineError, match=message):
        Cron(text)


@pytest.mark.parametrize(
    ("cron", "runs"),
    [("0 3 * * *", 365.25), ("*/30 8-9 1 * *", 48), ("0 0 29 2 *", 0.25), ("* * * * *", 525_960)],
)
def test_runs_are_counted_by_the_year(cron, runs):
    assert Cron(cron).runs_per_year() == runs
