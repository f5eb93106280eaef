import pandas as pd
import pytest

from tests.data.logs import DAY, START, assert_same, daily, frame, schema, settings
from towerline.data import ITEM, SLICE, TEST, TIME, TRAIN, USER, VALIDATION, ingest
from towerline.errors import TowerlineError

TIMED = schema(timestamp="at")


def test_by_time_a_span_is_a_tenth_of_the_range_and_at_most_14_days():
    assert ingest(TIMED, daily(50)).split.sizes == [400, 50, 50]
    log = ingest(TIMED, daily(200))
    assert log.split.sizes == [1720, 140, 140]
    spans = log.events().groupby(SLICE)[TIME].agg(["min", "max"])
    assert spans.to_numpy().ravel().tolist() == sorted(spans.to_numpy().ravel())


def test_by_time_no_slice_starves():
    sparse_end = pd.concat([daily(20), daily(60)[200:][::10]])
    assert min(ingest(TIMED, sparse_end).split.sizes) >= len(sparse_end) // 20


def test_by_order_a_basket_is_held_out_whole():
    baskets = {"u": [1, 1, 2, 2, 2, 3, 3], "v": [1, 1, 1, 2]}
    rows = [(user, f"i{n}", at) for user in baskets for n, at in enumerate(baskets[user])]
    slices = ingest(schema(order="n"), frame(rows, "n")).events()[SLICE].tolist()
    assert slices == [*[TRAIN] * 2, *[VALIDATION] * 3, *[TEST] * 2, *[TRAIN] * 4]


def test_events_of_one_time_stay_together_and_training_is_never_empty():
    assert ingest(TIMED, daily(10).assign(at=START)).split.sizes == [100, 0, 0]
    three_days = daily(3).assign(at=lambda events: events["at"] // DAY * DAY)
    assert ingest(TIMED, three_days).split.sizes == [10, 10, 10]
    for columns in (TIMED, schema(order="at"), schema()):
        for user in "abcde":
            log = ingest(columns, frame([(user, "i", 1)], "at"))
            assert (log.split.sizes, log.has_test) == ([1, 0, 0], False)


def test_the_span_is_a_setting():
    assert ingest(TIMED, daily(50), settings=settings("split.days=2")).split.sizes == [460, 20, 20]
    with pytest.raises(TowerlineError, match=r"split\.days=25 leaves nothing to train on"):
        ingest(TIMED, daily(50), settings=settings("split.days=25"))


def test_by_order_each_user_keeps_a_training_event():
    events = frame(
        [("u", item, n) for n, item in enumerate("abcd")] + [("v", "a", 1), ("v", "b", 2)], "n"
    )
    log = ingest(schema(order="n"), events)
    assert log.events()[SLICE].tolist() == [TRAIN, TRAIN, VALIDATION, TEST, TRAIN, TRAIN]


def test_at_random_a_pair_keeps_its_slice_as_the_log_grows():
    small, large = (ingest(schema(), daily(days, each=50)) for days in (40, 100))
    both = small.events().merge(large.events(), on=[USER, ITEM])
    assert len(both) == 2000
    assert both[f"{SLICE}_x"].equals(both[f"{SLICE}_y"])
    assert large.split.sizes == pytest.approx([4000, 500, 500], abs=70)


def test_the_method_is_a_setting():
    def sizes(method):
        return ingest(TIMED, daily(50), settings=settings(f"split.method={method}")).split.sizes

    assert (sizes("last"), sizes("none")) == ([480, 10, 10], [500, 0, 0])
    with pytest.raises(TowerlineError, match=r"split\.method=time needs a 'timestamp'"):
        ingest(schema(), daily(5), settings=settings("split.method=time"))


def test_a_split_is_comparable_only_with_one_whose_model_cannot_have_seen_its_test():
    yesterday, today = (ingest(TIMED, daily(days)).split for days in (50, 51))
    assert today.comparable_with(yesterday)
    assert not yesterday.comparable_with(today)
    assert not ingest(schema(order="at"), daily(51)).split.comparable_with(yesterday)


@pytest.mark.parametrize("clock", ["timestamp", "order"])
def test_nothing_before_the_test_slice_depends_on_test_events(clock):
    columns = schema(
        user={"user_id": "id", "city": "category"},
        item={"item_id": "id", "price": "number"},
        context={"device": "category"},
        **{clock: "at"},
    )
    events = daily(30).assign(city="Rome", price=1, device="phone")
    log = ingest(columns, events)
    held_out = events["at"].isin(log.events(slices=[TEST])[TIME])
    assert held_out.any()
    events.loc[held_out, ["city", "price", "device"]] = ["Oslo", 9, "watch"]
    events.loc[held_out, "item_id"] = ["i0", "a new one"] * (held_out.sum() // 2)
    other = ingest(columns, events)
    assert_same(other.before_test(), log.before_test())
    assert other.before_test().profile == log.before_test().profile
    assert set(other.users().city) == {"Oslo"}
