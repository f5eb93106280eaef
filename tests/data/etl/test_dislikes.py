from collections import defaultdict

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.data.logs import DAY, START, assert_same, daily, frame, pairs, schema, settings
from towerline.data import ITEM, TEST, TIME, USER, ingest

WHOLE = settings("split.method=none")
RATED = schema(timestamp="at", dislike=["rating<=2"])
SHOP = schema(timestamp="at", dislike=["quantity<0"])


def disliked(log):
    return sorted(map(tuple, log.dislikes()[[USER, ITEM]].to_numpy()))


def on_days(rows, column):
    """Rows of (user, item, day, value), and one event that nothing touches."""
    events = frame([*rows, ("other", "other", 0, 5)], "at", column)
    return events.assign(at=START + events["at"] * DAY)


def test_without_the_key_there_are_no_dislikes():
    assert ingest(schema(), daily(2)).dislikes().shape == (0, 2)


def test_a_dislike_is_no_event_and_stands_until_the_item_is_taken_again():
    rows = [("u", "a", 1, 1), ("u", "b", 1, 2), ("u", "b", 2, 4), ("u", "c", 1, 5)]
    rows += [("u", "c", 2, 1), ("u", "d", 3, 5), ("u", "d", 3, 1), ("v", "e", 1, 1)]
    log = ingest(RATED, on_days(rows, "rating"), settings=WHOLE)
    assert pairs(log) == [("other", "other"), ("u", "b"), ("u", "c"), ("u", "d")]
    assert disliked(log) == [("u", "a"), ("u", "c"), ("u", "d"), ("v", "e")]
    assert (log.profile.dropped, log.profile.dislikes) == ({"dislike": 5}, 4)
    assert "v" in log.user_ids
    assert log.items()[ITEM].tolist() == [*"abcde", "other"]


def test_a_type_needs_no_weight_to_be_a_dislike_and_weight_0_lifts_none():
    weights = {"event_type": "kind", "event_weights": {"view": 1, "hover": 0}}
    rows = [("u", "a", 1, "Hide"), ("u", "a", 2, "hover"), ("u", "b", 1, "hover")]
    events = frame([*rows, ("u", "c", 1, "view")], "n", "kind")
    log = ingest(schema(order="n", dislike="Kind=hide", **weights), events)
    assert (pairs(log), disliked(log)) == ([("u", "c")], [("u", "a")])
    assert log.profile.dropped == {"dislike": 1, "weight 0": 2}


def test_what_only_dislikes_describe_has_features_and_events_come_first():
    columns = schema(item={"item_id": "id", "title": "text"}, order="n", dislike="stars<2")
    rows = [("u", "a", 1, 5, "Mug"), ("u", "a", 2, 1, "broken"), ("u", "b", 3, 1, "Cup")]
    assert ingest(columns, frame(rows, "n", "stars", "title")).items().title.tolist() == [
        "Mug",
        "Cup",
    ]


@pytest.mark.parametrize(
    ("lines", "kept_days", "banned"),
    [
        ([(1, 12), (2, -2)], [1], False),
        ([(1, 12), (2, -12)], [], True),
        ([(1, 12), (2, -5), (3, -7)], [], True),
        ([(1, 0.1), (1, 0.2), (2, -0.3)], [], True),
        ([(1, 12), (1, -12)], [], True),
        ([(1, 12), (2, -12), (3, 1)], [3], False),
        ([(1, 12), (2, 6), (3, -6)], [1], True),
        ([(1, 6), (2, 12), (3, -6)], [1, 2], False),
        ([(1, -3)], [], True),
        ([(1, -30), (2, 5), (3, -2)], [2], False),
        ([(1, 2), (2, -1), (2, -1)], [], True),
        ([(1, 2), (1, 2), (2, -1), (2, -1)], [1], False),
        ([(1, None), (2, 1), (3, -1)], [1], True),
    ],
)
def test_returns_undo_the_latest_purchases(lines, kept_days, banned):
    log = ingest(SHOP, on_days([("u", "a", *line) for line in lines], "quantity"), settings=WHOLE)
    events = log.events().query(f"{USER} == 'u'")
    assert ((events[TIME] - START) // DAY).tolist() == kept_days
    assert disliked(log) == [("u", "a")] * banned
    assert log.profile.rows == log.profile.events + sum(log.profile.dropped.values())


def test_without_a_clock_returns_are_set_against_all_purchases():
    rows = [("u", "a", 1), ("u", "a", 1), ("u", "a", -1), ("u", "b", 2), ("u", "b", -2)]
    log = ingest(schema(dislike="n<0"), frame(rows, "n"), settings=WHOLE)
    assert (pairs(log), disliked(log)) == ([("u", "a")] * 2, [("u", "b")])


LINE = st.tuples(
    st.sampled_from("uv"), st.sampled_from("ab"), st.integers(1, 6), st.integers(-4, 4).filter(bool)
)


@examples(max_examples=15)
@given(st.lists(LINE, max_size=16, unique_by=lambda line: line[:3]))
def test_returns_agree_with_a_stack_of_purchases(lines):
    stacks, banned = defaultdict(list), set()
    for user, item, day, quantity in sorted(lines):
        stack = stacks[user, item]
        if quantity > 0:
            stack.append([day, quantity])
            banned.discard((user, item))
        while quantity < 0:
            if not stack or stack[-1][1] <= -quantity:
                banned.add((user, item))
                quantity += stack.pop()[1] if stack else -quantity
            else:
                stack[-1][1], quantity = stack[-1][1] + quantity, 0
    log = ingest(SHOP, on_days(lines, "quantity"), settings=WHOLE)
    assert disliked(log) == sorted(banned)
    kept = [(*pair, START + day * DAY) for pair, stack in stacks.items() for day, _ in stack]
    assert sorted(map(tuple, log.events([USER, ITEM, TIME]).to_numpy()))[1:] == sorted(kept)


def test_the_window_forgets_neither_a_dislike_nor_what_lifted_it():
    old = [("u", "a", 1, -1), ("u", "b", 1, -1), ("u", "b", 2, 1), ("u", "c", 1, 9)]
    events = pd.concat(
        [daily(30).assign(quantity=1), on_days([*old, ("u", "c", 28, -1)], "quantity")]
    )
    log = ingest(SHOP, events, settings=settings("data.window_days=7"))
    assert disliked(log) == disliked(log.before_test()) == [("u", "a")]


@pytest.mark.parametrize("clock", ["timestamp", "order"])
def test_nothing_before_the_test_slice_depends_on_later_dislikes(clock):
    columns = schema(dislike=["quantity<0"], **{clock: "at"})
    early = pd.concat([daily(30).assign(quantity=1), on_days([("u1", "i29", 3, -1)], "quantity")])
    late = on_days([("u0", "i0", 30, -1), ("u2", "unheard of", 30, -1)], "quantity")[:-1]
    without, log = ingest(columns, early), ingest(columns, pd.concat([early, late]))
    assert_same(log.before_test(), without.before_test())
    assert log.before_test().profile == without.before_test().profile
    assert disliked(log.before_test()) == [("u1", "i29")]
    assert disliked(log) == [("u0", "i0"), ("u2", "unheard of")]
    assert ("u0", "i0") in set(pairs(log.before_test())) - set(pairs(log))


def test_at_random_a_test_pair_keeps_its_dislike_to_itself():
    liked = daily(20).assign(rating=5)
    log = ingest(schema(dislike="rating<3"), pd.concat([liked, liked.assign(rating=1)]))
    tested = set(map(tuple, log.events([USER, ITEM], [TEST]).to_numpy()))
    assert tested
    assert set(disliked(log)) - set(disliked(log.before_test())) == tested


def test_dislikes_count_in_the_fingerprint():
    liked = daily(3).assign(rating=5)
    logs = [pd.concat([liked, on_days([(user, "i0", 2, 1)], "rating")]) for user in ("u0", "u1")]
    assert len({ingest(RATED, events).profile.fingerprint for events in logs}) == 2
