import csv
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.data.logs import DAY, START, assert_same, frame, pairs, schema, settings
from towerline.data import ingest
from towerline.data.columns.ids import NULL_MARKERS
from towerline.features.extractor import FeatureExtractor

SAVE = {
    "csv": lambda rows, file: rows.to_csv(file, index=False, quoting=csv.QUOTE_ALL),
    "jsonl": lambda rows, file: rows.to_json(file, orient="records", lines=True),
    "parquet": lambda rows, file: rows.to_parquet(file, index=False),
}
CLOCKS = st.sampled_from([{}, {"timestamp": "at"}, {"order": "at"}])
# Any text, less the stated exceptions: blanks, outer spaces, marks for empty, .0 and lists.
IDS = st.one_of(
    st.text(st.characters(exclude_categories=["Cs"]), min_size=1),
    st.integers().map(str),
    st.from_regex(r"0+[0-9]{1,3}|[0-9]e[0-9]|[0-9]\.[0-9]0", fullmatch=True),
).filter(
    lambda id: (
        id == id.strip().strip("\0") != ""
        and id not in NULL_MARKERS
        and id[-2:] != ".0"
        and id[0] != "["
    )
)


@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=12), st.sampled_from(list(SAVE)))
def test_any_ids_round_trip(rows, suffix):
    with tempfile.TemporaryDirectory() as folder:
        SAVE[suffix](frame(rows), Path(folder, f"events.{suffix}"))
        log = ingest(schema(), folder)
    assert pairs(log) == sorted(rows)
    assert log.user_ids.tolist() == sorted({user for user, _ in rows})


EVENT = st.tuples(
    st.sampled_from("uvw"),
    st.sampled_from("abcd"),
    st.integers(0, 6).map(lambda day: START + day * DAY),
    st.sampled_from(["phone", "laptop", None]),
    st.sampled_from(["1.5", "2", None]),
    st.sampled_from(["view", "buy"]),
    st.sampled_from(["unlisted", ""]),
)


@examples(max_examples=15)
@given(st.lists(EVENT, min_size=8, max_size=40), CLOCKS, st.data())
def test_row_order_and_the_split_into_files_never_change_the_log(rows, clock, data):
    columns = schema(
        item={"item_id": "id", "price": "number"},
        context={"device": "category"},
        event_type="kind",
        event_weights={"view": 1, "buy": 3},
        **clock,
    )
    names = ("at", "device", "price", "kind", "note")
    shuffled = frame(data.draw(st.permutations(rows)), *names)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(rows)), max_size=3)))
    with tempfile.TemporaryDirectory() as folder:
        for number, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
            suffix = data.draw(st.sampled_from(list(SAVE)))
            part = shuffled[start:end][data.draw(st.permutations(shuffled.columns.tolist()))]
            SAVE[suffix](part, Path(folder, f"{number}.{suffix}"))
        pieces, whole = ingest(columns, folder), ingest(columns, frame(rows, *names))
    assert_same(pieces, whole)
    assert_same(pieces.before_test(), whole.before_test())
    assert pieces.profile == whole.profile


VALUES = {
    "category": ["a", "b", None],
    "categories": ["a|b", "c", None],
    "number": ["1e12", "-3", "inf", None],
    "text": ["red mug", "ünï cödé 字", None],
    "vector": ["[0, 0]", "[1e6, -2]", None],
}
COLUMNS = st.lists(st.tuples(st.sampled_from(list(VALUES)), st.sampled_from([1, 4])), max_size=3)


@examples(max_examples=4, phases=[Phase.generate])  # Shrinking would train for minutes.
@given(COLUMNS, COLUMNS, COLUMNS, CLOCKS)
def test_any_valid_schema_builds_a_model_that_trains(user, item, context, clock):
    from towerline.model import Recommender

    random = np.random.default_rng(0)
    events = pd.DataFrame(random.integers(12, size=(150, 3)), columns=["user_id", "item_id", "at"])
    sections = {"user": {"user_id": "id"}, "item": {"item_id": "id"}, "context": {}}
    for (section, columns), drawn in zip(sections.items(), (user, item, context), strict=True):
        for number, (kind, variety) in enumerate(drawn):
            # A variety of 1 leaves the column empty.
            name = f"{section} {number}/é"
            columns[name], events[name] = kind, random.choice(VALUES[kind][-variety:], len(events))
    log = ingest(schema(**sections, **clock), events).before_test()
    extractor = FeatureExtractor(log.schema).fit(log)
    vectors = Recommender(extractor, settings("training.epochs=1")).train(log).encode_items()
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(np.ones(len(log.item_ids)), abs=1e-3)


def test_events_that_differ_only_in_a_feature_give_one_value_in_any_order():
    columns = schema(item={"item_id": "id", "price": "number"}, order="at")
    known_prices = set()
    for prices in permutations("123"):
        log = ingest(columns, frame([("u", "a", 1, price) for price in prices], "at", "price"))
        known_prices.add(log.items().price.item())
    assert len(known_prices) == 1
