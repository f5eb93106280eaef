import pandas as pd
import pytest

from towerline.data import ITEM, TIME, USER, example, ingest
from towerline.data.example import write_example
from towerline.schema import Schema


def read(shop):
    return ingest(Schema.load(shop.schema), shop.events, shop.users, shop.items)


def test_the_shop_has_what_a_recommender_must_learn(tmp_path):
    log = read(write_example(tmp_path))
    events = log.events().merge(log.items(), on=ITEM)
    kinds = {*log.schema.user.values(), *log.schema.item.values()}
    assert kinds == {"id", "category", "categories", "number", "text", "vector"}
    assert log.seen == "allow"
    assert events.duplicated([USER, TIME]).mean() > 0.5
    favourite = events.groupby(USER).department.value_counts(normalize=True).groupby(USER).max()
    assert favourite.mean() > 0.6
    days = (events[TIME] - events[TIME].min()) // 86_400
    busy = events.groupby(ITEM)[ITEM].transform("size") >= 30
    first_day = days[busy].groupby(events[ITEM]).min()
    monthly = (days[busy] // 28).groupby(events[ITEM]).value_counts(normalize=True)
    assert (first_day > 70).sum() >= 5, "new items"
    assert ((first_day < 14) & (monthly.groupby(ITEM).max() > 0.4)).sum() >= 10, "trends"


def test_the_seed_fixes_the_shop(tmp_path):
    shops = [write_example(tmp_path / str(n), events=500, seed=n // 2) for n in range(3)]
    first, again, other = (shop.events.read_bytes() for shop in shops)
    assert first == again != other


@pytest.mark.parametrize(("users", "items", "events"), [(1, 1, 1), (3, 7, 250), (500, 5000, 1001)])
def test_any_size_is_written_in_parts(users, items, events, tmp_path, monkeypatch):
    monkeypatch.setattr(example, "_PART_EVENTS", 100)
    shop = write_example(tmp_path, users=users, items=items, events=events)
    profile = read(shop).profile
    assert (profile.users, profile.items, profile.rows) == (users, items, events)
    assert pd.read_csv(shop.events).timestamp.is_monotonic_increasing
