import pandas as pd
import pytest

from tests.data.logs import START, assert_same, daily, frame, schema, settings
from towerline.data import ITEM, SLICE, TIME, TRAIN, USER, ingest
from towerline.errors import TowerlineError
from towerline.features.batching.batches import NEW_EVENT_WEIGHT, BatchLayout
from towerline.features.extractor import FeatureExtractor

TIMED, STEPPED = schema(timestamp="at"), schema(timestamp="at", order="step")


def seconds_apart(log):
    events = log.events()
    return list(zip(events[ITEM], events[TIME] - events[TIME].min(), strict=True))


@pytest.mark.parametrize(
    "spell",
    [
        lambda ms: f"2024-03-13T10:00:{ms / 1000:06.3f}Z",
        lambda ms: f"13.03.2024 10:00:{ms / 1000:06.3f}",
        lambda ms: f"13/03/2024 10:00:{ms / 1000:06.3f} +0100",
        lambda ms: START * 1000 + ms,
        lambda ms: pd.Timestamp(START * 1000 + ms, unit="ms"),
    ],
)
def test_fractions_of_a_second_keep_their_order(spell):
    rows = zip("cbccadd", [100, 200, 300, 300, 1000, 9000, 9000], strict=True)
    events = frame([("u", item, spell(ms)) for item, ms in rows], "at")
    log = ingest(TIMED, events[::-1])
    assert seconds_apart(log) == [("c", 0), ("b", 1), ("c", 2), ("a", 3), ("d", 9)]
    assert log.profile.dropped == {"exact duplicate": 2}


@pytest.mark.parametrize(
    "steps",
    [
        [2, 10, 10, 11],
        ["0,5", "1", "1,0", "1,5"],
        ["9:05", "10:00:00", "10:00", "23:59:59.5"],
        ["9:05 AM", "12:30 PM", "12:30 PM", "1:00 PM"],
    ],
)
def test_an_order_breaks_ties_in_time_and_equal_steps_stay_a_basket(steps):
    events = frame(zip("uuuu", "zbba", steps, strict=True), "step").assign(at="2024-03-13")
    events.loc[2, "item_id"] = "c"
    log = ingest(STEPPED, events)
    assert dict(seconds_apart(log)) == {"z": 0, "b": 1, "c": 1, "a": 2}
    assert_same(log, ingest(STEPPED, events[::-1]))


def test_an_order_of_words_is_refused():
    with pytest.raises(TowerlineError, match=r"'step' is the order.*'first'"):
        ingest(STEPPED, daily(1).assign(step="first"))


def test_a_random_split_keeps_histories_in_time_order_and_a_refresh_knows_the_new_events():
    log = ingest(TIMED, daily(30), settings=settings("split.method=random"))
    events = log.events()
    assert events.groupby(USER)[TIME].is_monotonic_increasing.all()
    extractor = FeatureExtractor(TIMED).fit(log)
    batch = extractor.make_batches(log, BatchLayout(rows=10), already_trained=[TRAIN])[0]
    users = batch["query"]["user_id"][batch["query"]["segment"]] - 1
    items = batch["candidate"]["item_id"][batch["query"]["history"]["target"]] - 1
    real = batch["weight"] > 0
    slices = events.set_index([USER, ITEM])[SLICE]
    targets = zip(log.user_ids[users[real]], log.item_ids[items[real]], strict=True)
    expected = [1 if slices[pair] == TRAIN else NEW_EVENT_WEIGHT for pair in targets]
    assert batch["weight"][real].tolist() == expected
    assert len(set(expected)) == 2
