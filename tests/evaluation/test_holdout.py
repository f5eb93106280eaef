import numpy as np
import pandas as pd
import pytest

from towerline.config import Settings
from towerline.data import ingest
from towerline.dates import DAY
from towerline.evaluation.holdout import PAST, Holdout
from towerline.evaluation.slices import exposure, slice_metrics
from towerline.features import Histories
from towerline.questions import NEXT_EVENT, NEXT_VISIT
from towerline.schema import Schema

SCHEMA = Schema(user={"user": "id"}, item={"item": "id"}, timestamp="at")
# Days 100 and later are the test slice.
EVENTS = [
    *[("ann", "a", 0), ("ann", "a", 1), ("ann", "b", 95), ("ann", "a", 105), ("ann", "new", 106)],
    *[("bob", "a", 2), ("bob", "a", 107)],
    *[("cold", "b", 108)],
    *[("gone", "c", 3)],
    *[("long", "a", 4), ("long", "c", 5), ("long", "c", 6), ("long", "c", 96), ("long", "b", 109)],
]


def log_of(rows, schema=SCHEMA, items=None):
    events = pd.DataFrame(rows, columns=["user", "item", "at"])
    events["at"] = 1_700_000_000 + events["at"] * DAY
    events["stars"] = np.where(events.index < len(EVENTS), 5, 1)
    return ingest(schema, events, None, items, settings=Settings.load(overrides=["split.days=10"]))


@pytest.fixture(scope="module")
def log():
    return log_of(EVENTS)


def holdout_of(log, exclude_seen, max_users, seed, question=NEXT_VISIT):
    past = Histories.from_log(log, log.user_ids, log.item_ids, PAST)
    return Holdout.of(log, past, max_users, seed)[question].scorable(
        exclude_seen, log.in_catalogue()
    )


def wanted(holdout):
    rows = zip(holdout.user_ids, holdout.relevant.toarray(), strict=True)
    return {user: set(holdout.item_ids[row > 0]) for user, row in rows}


def test_cold_users_and_unknown_items_stay_in(log):
    assert wanted(holdout_of(log, False, 100, 0)) == {
        "ann": {"a", "new"},
        "bob": {"a"},
        "cold": {"b"},
        "long": {"b"},
    }


def test_repeats_are_not_wanted_where_lists_may_not_hold_them(log):
    assert wanted(holdout_of(log, True, 100, 0)) == {"ann": {"new"}, "cold": {"b"}, "long": {"b"}}


def test_the_next_event_is_asked_with_the_earlier_test_events_as_fresh_ones(log):
    holdout = holdout_of(log, False, 100, 0, NEXT_EVENT)
    assert wanted(holdout) == {"ann": {"new"}}
    assert list(holdout.item_ids[holdout.fresh.items]) == ["a"]


def test_nothing_is_wanted_that_was_disliked_before_or_has_left_the_catalogue():
    schema = Schema(**dict(SCHEMA) | {"item": {"item": "id", "c": "text"}, "dislike": "stars=1"})
    items = pd.DataFrame({"item": ["a", "b", "c"], "c": "thing"})
    log = log_of([*EVENTS, ("long", "b", 50), ("bob", "b", 108)], schema, items)
    holdout = holdout_of(log, False, 100, 0)
    assert wanted(holdout) == {"ann": {"a"}, "bob": {"a"}, "cold": {"b"}}
    assert holdout.excluded.nnz == 0  # A dislike in the test slice is not known yet.


def test_counts_take_in_validation_events_and_no_test_event(log):
    holdout = holdout_of(log, False, 1, 0)
    assert list(holdout.item_ids) == ["a", "b", "c", "new"]
    assert holdout.counts.tolist() == [4, 1, 4, 0]
    assert holdout.recent_counts.tolist() == [0, 1, 1, 0]


def test_the_sample_of_users_follows_the_seed(log):
    samples = [tuple(holdout_of(log, False, 2, seed).user_ids) for seed in (0, 0, 1, 2, 3)]
    assert samples[0] == samples[1]
    assert len(set(samples)) > 1
    assert {len(users) for users in samples} == {2}


def test_slices_worked_by_hand(log):
    everyone_gets_a = np.zeros((4, 1), int)
    slices = slice_metrics(holdout_of(log, False, 100, 0), {"model": everyone_gets_a}, 10)
    assert {one.name: (one.users, one.figures["model"]["recall@10"].value) for one in slices} == {
        "cold users": (1, 0),
        "short histories": (2, 0.75),
        "long histories": (1, 0),
        "head items": (2, 1),
        "tail items": (2, 0),
        "cold items": (1, 0),
        "repeats": (2, 1),
        "discoveries": (3, 0),
    }


def test_exposure_leaves_out_padding(log):
    shares = exposure(holdout_of(log, False, 100, 0), np.array([[0, 0, 1], [3, -1, -1]]))
    assert dict(shares) == {"head": 0.5, "tail": 0.25, "cold": 0.25}
