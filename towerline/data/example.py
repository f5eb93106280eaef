"""A generated shop with taste groups, baskets, repeats, trends, new items and every column type."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from towerline.dates import DAY

SCHEMA = {
    "description": "A generated shop. No real person or product is in it.",
    "user": {"user_id": "id", "age": "number", "country": "category"},
    "item": {
        "item_id": "id",
        "title": "text",
        "department": "category",
        "tags": "categories",
        "price": "number",
        "image": "vector",
    },
    "context": {"device": "category"},
    "timestamp": "timestamp",
    "event_type": "event_type",
    "event_weights": {"view": 1, "cart": 2, "purchase": 4, "return": 0},
    "dislike": ["event_type=return"],
}
_GOODS = {
    "Kitchen": ["Skillet", "Teapot", "Chef's Knife", "Mixing Bowl", "Pepper Mill"],
    "Garden": ["Trowel", "Planter", "Watering Can", "Bird Feeder", "Pruner"],
    "Camping": ["Tent", "Lantern", "Sleeping Bag", "Flask", "Hammock"],
    "Music": ["Ukulele", "Metronome", "Turntable", "Headphones", "Capo"],
    "Stationery": ["Notebook", "Fountain Pen", "Planner", "Sketch Pad", "Ink Set"],
    "Cycling": ["Saddle", "Helmet", "Pannier", "Floor Pump", "Bell"],
    "Toys": ["Puzzle", "Kite", "Train Set", "Spinning Top", "Puppet"],
    "Bath": ["Towel", "Soap Dish", "Bathrobe", "Candle", "Mirror"],
}
_STYLES = ["Classic", "Compact", "Rustic", "Modern", "Deluxe", "Everyday", "Vintage", "Nordic"]
_COLOURS = ["Red", "Blue", "Green", "Black", "White", "Amber", "Grey", "Teal"]
_COUNTRIES = ["DE", "FR", "GB", "NL", "ES", "SE"]
_DEVICES = ["phone", "laptop", "tablet"]
_KINDS = {"view": 0.6, "cart": 0.2, "purchase": 0.18, "return": 0.02}
_SHELVES_EACH = 5
_START, _DAYS, _WEEK = 1_704_067_200, 140, 7
_PART_EVENTS = 1_000_000


@dataclass(frozen=True)
class Example:
    """The files of a generated shop."""

    schema: Path
    events: Path
    users: Path
    items: Path


def write_example(
    folder: Path | str, *, users: int = 2_000, items: int = 800, events: int = 40_000, seed: int = 0
) -> Example:
    """Write a shop of any size, in memory that does not grow with `events`."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    names = ("schema.json", "events.csv", "users.csv", "items.parquet")
    example = Example(*(folder / name for name in names))
    shop = _Shop(users, items, np.random.default_rng(seed))
    example.schema.write_text(json.dumps(SCHEMA, indent=2) + "\n")
    pq.write_table(shop.item_table(), example.items)
    plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(shop.user_table(), example.users, plain)
    parts = -(-events // _PART_EVENTS)
    with example.events.open("wb") as file:
        for part in range(parts):
            size = events * (part + 1) // parts - events * part // parts
            plain.include_header = part == 0
            days = (_DAYS * part / parts, _DAYS * (part + 1) / parts)
            pyarrow.csv.write_csv(shop.events(size, *days), file, plain)
    return example


class _Shop:
    """Items are grouped into shelves, and shelves into departments. A user likes two shelves."""

    def __init__(self, users: int, items: int, random: np.random.Generator) -> None:
        self.random = random
        # Few items get few shelves, so that none is empty.
        self.shelves = min(len(_GOODS) * _SHELVES_EACH, max(items // 4, 1))
        self.shelf = np.arange(items) * self.shelves // items
        self.shelf_start = np.searchsorted(self.shelf, np.arange(self.shelves + 1))
        self.appeal = random.lognormal(0, 1, items)
        self.launch = np.where(
            random.random(items) < 0.15, random.uniform(0, _DAYS, items), -np.inf
        )
        self.launch[self.shelf_start[:-1]] = -np.inf
        self.peak = np.where(
            random.random(items) < 0.1, random.uniform(0, _DAYS, items), self.launch
        )
        self.liked = random.integers(self.shelves, size=(users, 2))
        self.activity = np.cumsum(random.lognormal(0, 0.8, users))
        self.staples = self._pick(np.repeat(self.liked, 2, axis=1), day=-1)
        self.user_ids = _numbered("u", random.permutation(users))
        self.item_ids = _numbered("sku-", random.permutation(items))

    def _pick(self, shelves: np.ndarray, day: float) -> np.ndarray:
        """Sample an item from each shelf by daily demand, which favours new and trending ones."""
        demand = (
            self.appeal * (self.launch <= day) * (1 + 8 * np.exp(-abs(day - self.peak) / _WEEK))
        )
        running = np.concatenate([[0], np.cumsum(demand)])
        low, high = running[self.shelf_start[shelves]], running[self.shelf_start[shelves + 1]]
        return np.searchsorted(running, self.random.uniform(low, high), "right") - 1

    def events(self, size: int, first_day: float, last_day: float) -> pa.Table:
        random = self.random
        basket = np.cumsum(random.random(size) < 0.35)
        baskets = basket[-1] + 1
        shopper = np.searchsorted(self.activity, random.uniform(0, self.activity[-1], baskets))
        day = np.sort(random.uniform(first_day, last_day, baskets))[basket]
        shelf = self.liked[shopper, (random.random(baskets) < 0.3).astype(int)]
        # Most of a basket comes from one shelf, some from beside it, a little from anywhere.
        user, shelf, roll = shopper[basket], shelf[basket], random.random(size)
        beside = shelf // _SHELVES_EACH * _SHELVES_EACH + random.integers(_SHELVES_EACH, size=size)
        anywhere = random.integers(self.shelves, size=size)
        shelf = np.select([roll < 0.1, roll < 0.3], [anywhere, beside % self.shelves], shelf)
        item = np.empty(size, np.int64)
        for start in np.unique(day // 2) * 2:
            rows = slice(*np.searchsorted(day, [start, start + 2]))
            item[rows] = self._pick(shelf[rows], start)
        staple = self.staples[user, random.integers(self.staples.shape[1], size=size)]
        item = np.where(roll > 0.88, staple, item)
        habit = shelf // _SHELVES_EACH % len(_DEVICES)
        device = np.where(
            random.random(size) < 0.6, habit, random.integers(len(_DEVICES), size=size)
        )
        kind = random.choice(len(_KINDS), size, p=list(_KINDS.values()))
        return pa.table(
            {
                "user_id": self.user_ids.take(user),
                "item_id": self.item_ids.take(item),
                "timestamp": pa.array(_START + (day * DAY).astype(np.int64), pa.timestamp("s")),
                "event_type": pa.array(list(_KINDS)).take(kind),
                "device": pa.array(_DEVICES).take(device),
            }
        )

    def user_table(self) -> pa.Table:
        random, department = self.random, self.liked[:, 0] // _SHELVES_EACH
        age = np.round(24 + 5 * department + random.normal(0, 4, len(department))).clip(18)
        home = (department + random.geometric(0.5, len(department))) % len(_COUNTRIES)
        return pa.table(
            {
                "user_id": self.user_ids,
                "age": pa.array(age.astype(int), mask=random.random(len(age)) < 0.05),
                "country": pa.array(_COUNTRIES).take(home),
            }
        )

    def item_table(self) -> pa.Table:
        random, count, dimensions = self.random, len(self.shelf), 8
        goods = pa.array([name for names in _GOODS.values() for name in names]).take(self.shelf)
        style = pa.array(_STYLES).take(random.integers(len(_STYLES), size=count))
        colour = pa.array(_COLOURS).take(random.integers(len(_COLOURS), size=count))
        looks = random.normal(size=(self.shelves, dimensions))[self.shelf]
        image = (looks + random.normal(0, 0.6, looks.shape)).astype(np.float32)
        usual_price = random.uniform(2, 4.5, self.shelves)[self.shelf]
        return pa.table(
            {
                "item_id": self.item_ids,
                "title": pc.binary_join_element_wise(style, colour, goods, " "),
                "department": pa.array(list(_GOODS)).take(self.shelf // _SHELVES_EACH),
                "tags": pc.split_pattern(
                    pc.utf8_lower(pc.binary_join_element_wise(goods, style, colour, "|")), "|"
                ),
                "price": np.round(random.lognormal(usual_price, 0.3), 2),
                "image": pa.FixedSizeListArray.from_arrays(image.ravel(), dimensions),
            }
        )


def _numbered(prefix: str, numbers: np.ndarray) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(numbers + 1).cast(pa.string()), len(str(len(numbers))), "0")
    return pc.binary_join_element_wise(prefix, digits, "")
