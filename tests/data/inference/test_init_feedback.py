"""What `init` proposes as `ignore` and `dislike`, and where it must propose nothing."""

import numpy as np
import pandas as pd
import pytest

from tests.data.inference.exports import (
    ROWS,
    dates,
    draw,
    flag,
    item,
    log,
    order,
    seconds,
    stars,
    user,
)
from towerline.data import ingest
from towerline.data.inference import infer_schema


def conditions(events):
    schema = infer_schema(events).schema
    return [f"ignore {c}" for c in schema.ignore] + [f"dislike {c}" for c in schema.dislike]


def reason(events, column):
    return next(c.reason for c in infer_schema(events).choices if c.column == column)


def with_returns(name, **more):
    """Purchases of several units, of which every tenth comes back in full or in part."""
    bought = log(**{name: draw([2, 4, 6, 12, 24])})
    back = bought[::10].assign(timestamp=lambda rows: rows.timestamp + 50)
    back[name] = np.where(np.arange(len(back)) % 3, -back[name], -1)
    return pd.concat(
        [
            bought.assign(**{column: pair[0] for column, pair in more.items()}),
            back.assign(**{column: pair[1] for column, pair in more.items()}),
        ]
    )


CLEAR = [
    ("rating", stars(1, 2, 3, 4, 5), "dislike rating<=2"),
    ("rating", stars(*range(1, 11)), "dislike rating<=4"),
    ("rating", stars(20, 40, 60, 80, 100), "dislike rating<=40"),
    ("rating", stars(-10, -3.5, 0, 4, 10), "dislike rating<0"),
    ("rating", stars("1,0", "2,5", "4,0", "5,0"), "dislike rating<=2"),
    ("rating", stars(1, 2, 3, 4, 5) * flag(0.5), "dislike rating=1|2"),
    ("rating", stars("1 star", "3 stars", "5 stars"), "dislike rating=1 star"),
    ("rating", stars("★☆☆☆☆", "★★★☆☆", "★★★★★"), "dislike rating=★☆☆☆☆"),
    ("rating", stars("thumbs down", "thumbs up"), "dislike rating=thumbs down"),
    ("liked", flag(0.7, "yes", "no"), "dislike liked=no"),
    ("vote", flag(0.7, 1, -1), "dislike vote=-1"),
    ("clicked", flag(0.1, True, False), "ignore clicked=false"),
    ("clicks", draw([0, 0, 0, 1, 2]), "ignore clicks=0"),
    ("is_cancelled", flag(0.1, "Y", "N"), "ignore is_cancelled=Y"),
    ("is_returned", flag(0.1), "dislike is_returned=1"),
    ("refunded_at", dates().where(order % 9 == 0), 'dislike refunded_at!=""'),
    ("line_total", item * flag(0.05, -1, 1), "dislike line_total<0"),
    ("stage", draw(["delivered", "shipped", "cancelled"]), "ignore stage=cancelled"),
    ("what", draw(["impression", "click"], [0.9, 0.1]), "ignore what=impression"),
    ("action", draw(["checkout", "return"]), "ignore action=return"),
    ("action", draw(["play", "Not Interested"]), "dislike action=Not Interested"),
]
WEAK = [
    ("rating", 1 + item % 9 / 2),
    ("rating", draw([1, 2, 3], [0.55, 0.3, 0.15])),
    ("rating", draw([1, 1, 1, 1, 2, 7, 40])),
    ("rating", draw(["G", "PG", "R"], per=item)),
    ("rating", 1),
    ("score", draw(range(5000))),
    ("score", draw([0.1, 0.35, 0.9])),
    ("seller_rating", stars(1, 2, 3, 4, 5)),
    ("mystery", stars(1, 2, 3, 4, 5)),
    ("liked", flag(0.05)),
    ("likes", draw(range(50))),
    ("label", draw([0, 1, 2, 3])),
    ("label", item % 2),
    ("clicks", item % 5),
    ("clicked", 0),
    ("quantity", -draw([1, 2, 3])),
    ("quantity", draw([0, 1, 2])),
    ("discount", -draw([0, 1, 2, 5])),
    ("profit", draw(range(-5, 9))),
    ("rank", draw([-1, 1, 1, 2, 3])),
    ("return_date", dates(at=seconds + 10**6)),
    ("is_return", flag(0.8)),
    ("status", draw(["active", "cancelled"], per=user)),
    ("status", draw(["in stock", "expired"], per=item)),
    ("status", draw(["paid", "partially_refunded", "pending"])),
    ("status", draw(["returned", "on loan"], [0.9, 0.1])),
    ("visitor_type", draw(["new visitor", "return visitor"])),
    ("page", draw(["cart", "returns", "checkout"])),
    ("event_type", "impression"),
    ("a<b", flag(0.5)),
]


@pytest.mark.parametrize(("name", "values", "expected"), CLEAR, ids=[case[2] for case in CLEAR])
def test_clear_evidence_gives_a_condition_and_its_reason(name, values, expected):
    events = log(**{name: values})
    assert conditions(events) == [expected]
    assert f"{expected}: " in reason(events, name)


@pytest.mark.parametrize(("name", "values"), WEAK, ids=[case[0] for case in WEAK])
def test_weak_evidence_gives_none(name, values):
    assert conditions(log(**{name: values})) == []


def test_returns_are_told_by_their_values_under_any_name():
    assert conditions(with_returns("szt")) == ["dislike szt<0"]


@pytest.mark.parametrize(
    "marks",
    [
        {"event_type": ("purchase", "cancel")},
        {"event_type": ("purchase", "return")},
        {"is_cancelled": (0, 1)},
        {"cancelled_at": (None, "2024-03-01")},
    ],
)
def test_a_second_mark_neither_hides_a_return_nor_makes_it_full(marks):
    events = with_returns("quantity", **marks)
    assert conditions(events) == ["dislike quantity<0"]
    plain = events.drop(columns=list(marks))
    marked, unmarked = (ingest(infer_schema(e).schema, e).profile for e in (events, plain))
    assert marked.dropped == unmarked.dropped


def test_a_return_far_past_the_sample_is_found():
    events = log(quantity=1).sample(200_001, replace=True, random_state=0, ignore_index=True)
    events.loc[200_000, "quantity"] = -1
    assert conditions(events) == ["dislike quantity<0"]


def test_purchases_without_a_click_are_kept():
    kind = draw(["view", "purchase"])
    events = log(event=kind, click=flag(0.5).where(kind == "view", 0))
    assert conditions(events) == []


def test_rows_without_a_type_do_not_stop_the_run():
    events = log(event=draw(["view", "purchase", None]))
    assert conditions(events) == ['ignore event=""']
    assert ingest(infer_schema(events).schema, events).count() == events.event.count()


def test_the_customer_of_every_guest_is_nobody():
    events = log().assign(user_id=user.where(order % 3 > 0, 0))
    assert conditions(events) == ["ignore user_id=0"]
    assert conditions(log().assign(user_id=user - 1)) == []


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_rows_changes_no_condition_and_noise_adds_none(seed):
    random = np.random.default_rng(seed)
    noise = {f"x{n}": random.integers(-n, 6, ROWS) for n in range(5)}
    events = log(stars=stars(1, 2, 3, 4, 5), **noise).sample(frac=1, random_state=seed)
    assert conditions(events) == ["dislike stars<=2"]
