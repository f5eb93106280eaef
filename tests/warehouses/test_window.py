"""A window that is pushed down gives the events that the whole log would."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.data.logs import settings
from tests.warehouses.logs import TIMED, arrow, from_csv, visits
from towerline import ingest

LOG = visits(days=200)
WINDOW = "data.window_days=14"


def later(pause, **shape):
    return visits(first_day=200 + pause, seed=1, **shape)


def as_number(frame, ticks):
    return frame.assign(at=frame["at"].dt.as_unit("s").astype("int64") * ticks)


# Each log, and whether old rows can stay behind.
LOGS = {
    "plain": (LOG, True),
    "one row years ahead": (pd.concat([LOG, later(4000, days=1, each=1)]), True),
    "strays that outweigh the window": (pd.concat([LOG, later(4000, days=4, each=90)]), True),
    "a stray in 1970": (pd.concat([LOG, later(-19_875, days=1, each=1)]), True),
    "a pause, then business": (pd.concat([LOG, later(100, days=20)]), True),
    "dates": (LOG.assign(at=LOG["at"].dt.date), True),
    "seconds": (as_number(LOG, 1), True),
    "two units": (pd.concat([as_number(LOG[::2], 1), as_number(LOG[1::2], 10**6)]), True),
    "dates as numbers": (LOG.assign(at=LOG["at"].dt.strftime("%Y%m%d%H%M").astype(int)), False),
    "text": (LOG.assign(at=LOG["at"].dt.strftime("%d.%m.%Y %H:%M")), False),
    "the last months lack items": (pd.concat([LOG, later(0, days=45).assign(item_id=None)]), False),
    "old rows lack times": (pd.concat([LOG, LOG[:900].assign(at=LOG["at"][:0])]), False),
    "few users lately": (pd.concat([LOG, later(0, days=60, users=20)]), False),
}


def compare(server, frame, folder, window=WINDOW):
    server.load("log", arrow(frame))
    log = ingest(TIMED, f"{server.uri}?table=log", settings=settings(window))
    assert log.profile.fingerprint == from_csv(frame, folder, TIMED, window).profile.fingerprint
    return log.profile


@pytest.mark.parametrize("name", LOGS)
def test_the_window_is_that_of_the_whole_log(name, server, tmp_path):
    frame, saves = LOGS[name]
    profile = compare(server, frame, tmp_path)
    assert (profile.rows < len(frame)) == saves
    assert any("left in the warehouse" in note for note in profile.notes) == saves


SPELLS = st.tuples(st.integers(0, 500), st.integers(1, 40), st.integers(1, 60), st.booleans())


@examples(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(SPELLS, min_size=1, max_size=3), st.floats(3, 60))
def test_no_mix_of_pauses_bursts_and_bad_rows_changes_it(server, tmp_path, spells, days):
    parts = [LOG]
    for pause, length, each, usable in spells:
        rows = later(pause, days=length, each=each if usable else min(each, 10))
        parts.append(rows.assign(item_id=np.where(usable, rows.item_id, None)))
    compare(server, pd.concat(parts), tmp_path, f"data.window_days={days}")
