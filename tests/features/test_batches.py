from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from towerline.features import FeatureRows, Histories
from towerline.features.batching import masks
from towerline.features.batching.batches import BatchLayout, Events, TrainingBatches, distinct_codes
from towerline.features.batching.negatives import NegativeSampler
from towerline.features.batching.packing import Epoch
from towerline.features.batching.targets import later_events

LENGTHS = st.lists(st.integers(0, 40), min_size=1, max_size=12).filter(any)


def batches(rows, /, clock="order", **layout):
    histories = Histories.from_lists(rows, [range(len(row)) for row in rows])
    blank = FeatureRows.blank(len(rows), 0), FeatureRows.blank(histories.items.max() + 1, 0)
    return TrainingBatches(Events(histories, None, *blank, clock), BatchLayout(**layout))


def positions(batch):
    """(target, the items that still count as negatives) of each real position, as codes."""
    history, negatives = batch["query"]["history"], batch["negatives"]["item_id"] - 1
    real = batch["weight"] > 0
    targets = batch["candidate"]["item_id"][history["target"][real]] - 1
    kept = [set(negatives[~masked]) - {-1} for masked in history["masked"][real]]
    return list(zip(targets, kept, strict=True))


@given(LENGTHS, st.integers(2, 16), st.booleans())
def test_an_epoch_trains_on_every_event_once(lengths, length, ordered):
    histories = Histories.from_lists([[0] * size for size in lengths])
    found = Epoch(histories, length, ordered, np.random.default_rng(0)).positions(0, 300)
    real = found.users >= 0
    assert sorted(found.events[real]) == list(range(sum(lengths)))
    assert (found.events[real] >= histories.offsets[found.users[real]]).all()
    assert (found.events[real] < histories.offsets[found.users[real] + 1]).all()
    if ordered:
        first = found.events == histories.offsets[found.users]
        assert (found.previous == np.where(real & ~first, found.events - 1, -1)).all()


@given(LENGTHS, st.integers(1, 20))
def test_a_short_epoch_trains_on_the_latest_events_of_each_user(lengths, latest):
    rows = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    made = batches(rows, rows=2, length=8, latest_events=latest)
    targets = [target for n in range(made.per_epoch) for target, _ in positions(made[n])]
    assert sorted(targets) == [item for row in rows for item in row[-latest:]]


def test_the_second_seven_is_no_negative_for_the_first():
    batch = batches([[7], [5], [7], [8]], rows=1, length=4, negatives="in_batch", negative_count=4)[
        0
    ]
    assert sorted(positions(batch), key=lambda pair: pair[0]) == [
        (5, {7, 8}),
        (7, {5, 8}),
        (7, {5, 8}),
        (8, {5, 7}),
    ]


@pytest.mark.parametrize(
    ("clock", "expected"),
    [("order", {0: {1, 2, 3}, 1: {2, 3}, 2: {3}}), ("none", {0: {3}, 1: {3}, 2: {3}})],
)
def test_what_lists_would_leave_out_is_no_negative(clock, expected):
    batch = batches([[0, 1, 2], [3]], clock, rows=1, length=4, exclude_seen=True)[0]
    assert dict(positions(batch)) == expected | {3: {0, 1, 2}}


@given(LENGTHS, st.integers(1, 16), st.booleans(), st.sampled_from([None, 3]), st.integers(1, 40))
def test_masks_hold_the_target_and_what_was_seen(lengths, length, ordered, latest, lookback):
    rng = np.random.default_rng(lengths)
    histories = Histories.from_lists([rng.integers(30, size=size) for size in lengths])
    epoch = Epoch(histories, length, ordered, rng, latest)
    made = masks.NegativeMasks(histories, 30, ordered, exclude_seen=True)
    for first_row, long_span in (0, 0), (1, 100):
        found, negatives = epoch.positions(first_row, 9), np.append(rng.permutation(30)[:12], -1)
        targets = rng.integers(30, size=found.users.shape)
        with patch.multiple(masks, SEEN_LOOKBACK=lookback, LONG_SPAN=long_span):
            masked = made.of(found, targets, negatives)
        for place, user in np.ndenumerate(found.users):
            events = range(*histories.offsets[user : user + 2])[-lookback:] if user >= 0 else []
            seen = {histories.items[e] for e in events if e < found.events[place] or not ordered}
            assert set(negatives[masked[place]]) == (seen | {targets[place]}) & set(negatives)


@given(st.lists(st.integers(-1, 5) | st.integers(0, 2**31 - 1)))
def test_distinct_codes_are_sorted_and_pointed_at(codes):
    distinct, places = distinct_codes(np.array(codes, np.int32))
    assert distinct.tolist() == sorted({-1, *codes})
    assert distinct[places].tolist() == codes


def test_a_batch_depends_on_its_number_alone():
    rows = np.random.default_rng(0).integers(50, size=(40, 9))
    forwards, backwards = (batches(rows, rows=2, length=8, negative_count=10) for _ in range(2))
    first = [positions(forwards[number]) for number in (0, 30, 70)]
    assert first == [positions(backwards[number]) for number in (70, 30, 0)][::-1]
    assert first[0] != first[1]


def test_targets_come_from_later_visits_within_the_horizon():
    histories = Histories.from_lists([[0] * 7], [[10, 10, 10, 20, 20, 25, 90]])
    rng = np.random.default_rng(0)

    def drawn(event, stop, horizon):
        return set(later_events(histories, np.full(99, event), np.full(99, stop), horizon, rng))

    assert drawn(1, 7, horizon=0) == {3, 4}
    assert drawn(1, 7, horizon=10) == {3, 4, 5}
    assert drawn(6, 7, horizon=10) == {6}
    assert drawn(4, 5, horizon=10) == {4}


@pytest.mark.parametrize("source", ["sampled", "in_batch", "mixed"])
def test_the_correction_makes_every_item_count_once_on_average(source):
    counts = np.array([400, 50, 20, 10, 10, 0, 5, 5, 30, 30])
    rng, totals = np.random.default_rng(0), Counter()
    sampler = NegativeSampler(counts, 4, source, rng)
    for _ in range(4000):
        items, log_probability = sampler.draw(rng.choice(10, 8, p=counts / counts.sum()), rng)
        for item, weight in zip(items, np.exp(-log_probability), strict=True):
            totals[item] += weight / 4000
    np.testing.assert_allclose(
        [totals[item] for item in range(-1, 10)], [0, *(counts > 0)], atol=0.2
    )


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 9), max_size=5)] * 2), max_size=6))
def test_histories_append_take_and_split_like_lists(pairs):
    def lists(histories):
        rows = range(len(histories))
        return [histories.items[slice(*histories.offsets[r : r + 2])].tolist() for r in rows]

    early, late = (Histories.from_lists([pair[side] for pair in pairs]) for side in (0, 1))
    joined, expected = early.followed_by(late), [first + second for first, second in pairs]
    assert lists(joined) == expected
    assert [row for block in joined.blocks(3) for row in lists(block)] == expected
    assert lists(joined.take([-1, *range(len(pairs))], last=2)) == [[], *(r[-2:] for r in expected)]
