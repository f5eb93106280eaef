import gc
import json
import resource
import shutil
import signal

import numpy as np
import pandas as pd
import pytest

from tests.data.logs import DAY, START, assert_same, daily, frame, pairs, schema, settings
from towerline.data import ITEM, TEST, TRAIN, USER, WEIGHT, EventLog, drift, ingest, limits
from towerline.data.log import BATCH_ROWS
from towerline.errors import TowerlineError

TIMED = schema(timestamp="at")
WEIGHED = schema(event_type="kind", event_weights={"view": 1, "buy": 4, "cancel": 0})


def test_event_types_give_weights_and_weight_0_is_left_out():
    kinds = ["view", "BUY ", "view", "view", "cancel", "rate"]
    log = ingest(WEIGHED, frame(zip("uuuuuv", "abcdef", kinds, strict=True), "kind"))
    assert dict(log.events([ITEM, WEIGHT]).to_numpy()) == {"a": 1, "b": 4, "c": 1, "d": 1}
    assert log.profile.dropped == {"event type without a weight": 1, "weight 0": 1}
    assert (log.profile.rows, log.profile.users, log.profile.items) == (6, 1, 4)
    assert "kind='rate'" in log.profile.notes[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("u", "a", "view"), ("u", "b", "like")], "1 of 2 rows .*kind='like'.*event_weights"),
        ([("u", "a", "view"), ("u", "", "view")], "1 with no item.*max_unusable_share"),
        ([("u", "a", "view"), *[("", "b", "view")] * 2], "2 of 3 rows have no user"),
        ([("u", "a", "cancel")], r"no usable rows \(weight 0: 1\)"),
    ],
)
def test_many_unusable_rows_stop_the_run(rows, cause):
    with pytest.raises(TowerlineError, match=cause):
        ingest(WEIGHED, frame(rows, "kind"))


def test_the_tolerances_are_settings():
    events = frame([("u", "a"), ("u", ""), ("", "a"), ("", "a"), ("", "a")])
    lenient = settings("data.max_anonymous_share=0.6", "data.max_unusable_share=0.5")
    assert ingest(schema(), events, settings=lenient).profile.dropped == {
        "no user": 3,
        "no item": 1,
    }


def test_only_rows_equal_in_every_column_are_duplicates_and_only_with_a_clock():
    events = frame([("u", "a", 1, 6), ("u", "a", 1, 6), ("u", "a", 1, 2)], "at", "quantity")
    assert ingest(TIMED, events).profile.dropped == {"exact duplicate": 1}
    untimed = ingest(schema(), events)
    assert (untimed.count(), untimed.profile.repeat_share) == (3, pytest.approx(2 / 3))


def test_repeats_decide_whether_seen_items_are_allowed():
    repeating = daily(30).assign(item_id="a")
    assert ingest(TIMED, daily(30)).seen == "exclude"
    assert ingest(TIMED, repeating).seen == "allow"
    assert ingest(TIMED, repeating, settings=settings("seen=exclude")).seen == "exclude"


def test_the_window_counts_back_from_the_newest_event():
    week = settings("data.window_days=7")
    log = ingest(TIMED, daily(30, each=1), settings=week)
    assert log.profile.dropped == {"before the window": 23}
    assert log.profile.first_time == START + 23 * DAY
    assert_same(log, ingest(TIMED, daily(30, each=1)[23:]))
    with pytest.raises(TowerlineError, match=r"data\.window_days needs a 'timestamp'"):
        ingest(schema(), daily(3), settings=week)


def test_features_come_from_a_table_or_else_from_the_latest_event_that_has_them():
    events = frame([("u", "a", 1, 5, "x"), ("u", "a", 2, 3, "x"), ("u", "a", 3, None, "x")], *"tpc")
    columns = schema(item={"item_id": "id", "p": "number", "c": "category"}, timestamp="t")
    items = ingest(columns, events, items=pd.DataFrame({"item_id": ["b", "a"], "c": "y"})).items()
    assert items.fillna(-1).to_numpy().tolist() == [["a", 3, "y"], ["b", -1, "y"]]


def test_the_fingerprint_follows_events_context_and_tables():
    events, users = (
        daily(5).assign(device="x"),
        pd.DataFrame({"user_id": daily(1).user_id, "age": 1}),
    )
    columns = schema(
        user={"user_id": "id", "age": "number"}, context={"device": "category"}, timestamp="at"
    )
    inputs = [
        (events, users),
        (events[1:], users),
        (events.assign(item_id=events.item_id.to_numpy()[::-1]), users),
        (events.assign(item_id=events.item_id + "x"), users),
        (events.assign(at=events["at"] + 1), users),
        (events.assign(device="y"), users),
        (events, users.assign(age=2)),
    ]
    assert len({ingest(columns, *given).profile.fingerprint for given in inputs}) == len(inputs)


def test_drift_puts_what_is_notable_first():
    columns = schema(context={"device": "category", "n": "number"}, timestamp="at")
    before = ingest(columns, daily(20).assign(device="phone", n=[0, 2] * 100)).profile
    now = ingest(columns, daily(21).assign(device=["phone", None] * 105, n=5)).profile
    assert drift(before, before) == []
    assert [(c.name, c.before, c.now, c.notable) for c in drift(now, before)] == [
        ("share missing in context.device", 0, 0.5, True),
        ("share of 'phone' in context.device", 1, 0.5, True),
        ("mean of context.n", 1, 5, True),
        ("events", 200, 210, False),
        ("items", 20, 21, False),
    ]


def test_one_user_may_fill_many_batches_within_little_memory():
    count = 3 * BATCH_ROWS
    numbers = np.arange(count)
    events = pd.DataFrame({"user_id": 1, "item_id": numbers % 1000, "at": START + numbers[::-1]})
    log = ingest(TIMED, events, settings=settings("data.memory_mb=128"))
    assert max(map(len, log.batches())) <= BATCH_ROWS
    assert log.events()["_time"].tolist() == (START + numbers).tolist()
    assert log.profile.repeat_share == pytest.approx(1 - 1000 / count, abs=1e-9)


def test_batches_index_the_tables_of_their_own_view():
    whole = ingest(TIMED, daily(30))
    for log in (whole, whole.before_test()):
        (batch,) = log.batches([ITEM, USER], [TRAIN, TEST])
        events = log.events(slices=[TRAIN, TEST])
        assert log.items()[ITEM][batch[ITEM].indices.to_numpy()].tolist() == events[ITEM].tolist()
        assert batch[USER].to_pylist() == events[USER].tolist()
        assert len(batch) == log.count([TRAIN, TEST])
    assert list(whole.before_test().events([ITEM], [TEST]).columns) == [ITEM]


def test_a_temporary_log_lasts_as_long_as_a_view_of_it():
    view = ingest(TIMED, daily(30)).before_test()
    gc.collect()
    assert len(view.events()) == view.count()
    folder = view.folder
    del view
    gc.collect()
    assert not folder.exists()


def test_a_stored_log_can_move_and_refuses_a_newer_format(tmp_path):
    expected = pairs(ingest(TIMED, daily(30), into=tmp_path / "a").before_test())
    folder = shutil.move(tmp_path / "a", tmp_path / "b")
    assert pairs(EventLog(folder).before_test()) == expected
    manifest = folder / "log.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(TowerlineError, match="upgrade"):
        EventLog(folder)


def test_too_many_ids_or_rows_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "IDS", 9)
    with pytest.raises(TowerlineError, match=r"distinct ids in column 'user_id'.*limit of 9"):
        ingest(TIMED, daily(3))
    monkeypatch.setattr(limits, "ROWS", 29)
    with pytest.raises(TowerlineError, match=r"rows of .*limit of 29"):
        ingest(TIMED, daily(3))


def test_a_disk_that_takes_no_more_gives_one_message_and_no_log(tmp_path):
    events, limit = daily(400), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000, limit[1]))
    try:
        with pytest.raises(TowerlineError, match="could not write") as refusal:
            ingest(TIMED, events, into=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        signal.signal(signal.SIGXFSZ, handler)
    assert "too large" in str(refusal.value)
    with pytest.raises(TowerlineError):
        EventLog(tmp_path)
