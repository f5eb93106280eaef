"""Today's export beside the events of the live version."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.steps.running import shop_events
from towerline import Schema, Settings, ingest
from towerline.evaluation.data_validation import validate_data
from towerline.features import Histories

COLUMNS = {"user": {"user_id": "id"}, "item": {"item_id": "id", "colour": "category"}}
TIMED, ORDERED = Schema(**COLUMNS, timestamp="at"), Schema(**COLUMNS, order="at")
ITEMS = pd.DataFrame({"item_id": [f"i{number}" for number in range(200)], "colour": "red"})
EARLIER, TODAY = shop_events(30), shop_events(32)
BOT = EARLIER.sample(8_000, replace=True, random_state=0).assign(
    user_id="bot", at=EARLIER["at"].max() - np.arange(8_000)
)
SALE = TODAY[len(EARLIER) :].sample(3_000, replace=True, random_state=0).assign(item_id="i1")


def faults(events, items=ITEMS, *, earlier=EARLIER, schema=TIMED, overrides=()):
    was, settings = ingest(schema, earlier, None, ITEMS), Settings.load(overrides=overrides)
    live = SimpleNamespace(
        schema=schema,
        histories=Histories.from_log(was, was.user_ids, was.item_ids),
        user_ids=was.user_ids,
        item_ids=was.item_ids,
        in_catalogue=was.in_catalogue(),
    )
    log = ingest(schema, events, None, items, settings=settings)
    checks = validate_data(log, live, was.profile, None, settings)
    return {check.name: check.finding for check in checks if not check.passed}


def scrambled(events):
    return events.assign(item_id=np.random.default_rng(0).permutation(events["item_id"]))


@pytest.mark.parametrize("schema", [TIMED, ORDERED], ids=["timed", "ordered"])
@pytest.mark.parametrize(
    ("events", "earlier"),
    [
        pytest.param(TODAY, EARLIER, id="two more days"),
        pytest.param(TODAY[400:], EARLIER, id="a window that moved on"),
        pytest.param(pd.concat([TODAY, SALE]), EARLIER, id="a sale"),
        pytest.param(pd.concat([TODAY, BOT]), EARLIER, id="a bot"),
        pytest.param(TODAY, pd.concat([EARLIER, BOT]), id="a bot's rows removed"),
        pytest.param(TODAY, EARLIER.drop(range(5_000, 5_200)), id="a late day arrives"),
        pytest.param(TODAY.assign(at=TODAY["at"] + 3_600), EARLIER, id="another time zone"),
    ],
)
def test_a_changed_world_is_no_fault(events, earlier, schema):
    assert faults(events, earlier=earlier, schema=schema) == {}


@pytest.mark.parametrize("schema", [TIMED, ORDERED], ids=["timed", "ordered"])
@pytest.mark.parametrize(
    ("events", "check"),
    [
        pytest.param(shop_events(28), "newest event", id="older"),
        pytest.param(scrambled(TODAY), "earlier events unchanged", id="scrambled"),
        pytest.param(TODAY[TODAY["user_id"] < "u5"], "earlier events kept", id="users missing"),
    ],
)
def test_a_broken_export_is_named_for_what_it_is(events, check, schema):
    assert list(faults(events, schema=schema)) == [check]


def test_an_older_export_is_refused_with_both_dates():
    finding = faults(shop_events(28))["newest event"]
    assert "2023-12-12" in finding
    assert "2023-12-14" in finding


def test_a_short_export_is_a_fault_unless_a_new_window_asks_for_it():
    assert list(faults(TODAY[-1_600:])) == ["days covered"]
    assert faults(TODAY, overrides=["data.window_days=8"]) == {}


def test_a_column_that_turned_blank_is_named():
    assert "'item.colour'" in faults(TODAY, ITEMS.assign(colour=""))["columns"]


def test_an_item_table_that_lacks_what_people_still_take_is_a_fault():
    assert list(faults(TODAY, ITEMS[:120])) == ["catalogue"]
    assert faults(TODAY, ITEMS[:120], overrides=["data.catalogue=all"]) == {}
    withdrawn = (TODAY.index >= len(EARLIER)) & ~TODAY["item_id"].isin(ITEMS["item_id"][:120])
    assert faults(TODAY[~withdrawn], ITEMS[:120]) == {}
