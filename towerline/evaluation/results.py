"""Evaluation results, as plain data that is stored with the run."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from towerline.questions import NEXT_VISIT, Question
from towerline.ranking.check import RankerCheck

HEADLINE_K = 10
HEADLINE = f"ndcg@{HEADLINE_K}"
COVERAGE = f"coverage@{HEADLINE_K}"

MODEL, LIVE = "model", "live"
NAMES = {
    MODEL: "this model",
    LIVE: "the live model",
    "popular": "popularity",
    "recent": "recent popularity",
    "again": "buy it again",
    "follows": "item co-visits",
}

Metrics = dict[str, float]


class Result(BaseModel):
    """NaN is refused because it is not JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Estimate(Result):
    """A mean over users, with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Difference(Estimate):
    """This model's NDCG@10 minus a baseline's or the live model's, paired by user."""

    error: float
    """The standard error of the mean."""


class Slice(Result):
    """Metrics on one segment of the test users or items."""

    name: str
    definition: str
    users: int
    figures: dict[str, dict[str, Estimate]]
    """By system, then by metric."""


class ContextMetrics(Result):
    """Metrics with one query for each test event, without and with its context."""

    events: int
    without: Metrics
    given: Metrics
    gain: Difference


class Lift(Result):
    """Personalisation lift: recall@10 of a user's own list, less that of another user's."""

    value: float
    error: float
    users: int


class Exposure(Result):
    """Shares of recommended items by their popularity before the test slice."""

    head: float
    tail: float
    cold: float


class Item(Result):
    id: str
    name: str
    hit: bool = False
    """Whether the item was recommended and is among the user's test items."""


class UserExample(Result):
    events: int
    history: list[Item]
    """The latest items before the test slice, newest first."""
    recommended: list[Item]
    taken: list[Item]
    """Up to ten of the test items, hits first."""
    taken_in_all: int


class ItemExample(Result):
    item: Item
    neighbours: list[Item]


class SourceRecall(Result):
    candidates: float
    """How many it proposes for a user, on average."""
    recall: float
    alone: float
    """The part of that recall which no other source has."""


class Stages(Result):
    """What the second stage adds. Where it is not used, there is only its check."""

    check: RankerCheck
    first: Metrics = {}
    """Of the first stage's lists."""
    gain: Difference | None = None
    sources: dict[str, SourceRecall] = {}
    signals: dict[str, float] = {}
    """The most important ones, with their share."""


class ListFigures(Result):
    """A named list's top ten, beside the same list without its rules."""

    seen: str
    users: int = 0
    metrics: Metrics = {}
    without_rules: float | None = None
    """NDCG@10."""
    price: Difference | None = None
    short: float | None = None
    """The share of the lists with fewer than ten items."""
    examples: list[list[Item]] = []


class BasketFigures(Result):
    """The precision@10 of `together`, and of plain co-occurrence."""

    baskets: int
    precision: float
    cooccurrence: float
    gain: Difference


class Comparison(Result):
    """A model, its baselines and the live model, evaluated on one task and the same users."""

    question: Question = NEXT_VISIT
    users: int = 0
    """How many of the test users were scored. With none, there are no metrics."""
    metrics: Metrics = {}
    baselines: dict[str, Metrics] = {}
    live: Metrics | None = None
    intervals: dict[str, dict[str, Estimate]] = {}
    """By system, then by metric."""
    differences: dict[str, Difference] = {}
    """By baseline, and for the live model."""
    stages: Stages | None = None
    steady: Comparison | None = None
    """Where a few items surged lately, as in a sale: the comparison on all other items."""

    @property
    def systems(self) -> dict[str, Metrics]:
        """The metrics of this model, the live one and each baseline, in that order."""
        models = {MODEL: self.metrics, LIVE: self.live}
        return {name: figures for name, figures in (models | self.baselines).items() if figures}

    @property
    def best_baseline(self) -> str | None:
        return max(self.baselines, key=lambda name: self.baselines[name][HEADLINE], default=None)

    @property
    def baseline_headline(self) -> float | None:
        return max((figures[HEADLINE] for figures in self.baselines.values()), default=None)


class Evaluation(Comparison):
    """The comparison on the primary task, and all other results."""

    seen: str
    input_events: int
    items: int
    """The size of the catalogue that was ranked."""
    split: dict[str, Any] = {}
    index: dict[str, Any] = {}
    test_users: int = 0
    other: Comparison | None = None
    """The secondary task, where the split supports both."""
    surging: list[str] = []
    """The ids of the items that `steady` leaves out."""
    lifts: tuple[Lift, Lift] | None = None
    """On the test events that the live version's data had, and on the newer ones."""
    slices: list[Slice] = []
    context: ContextMetrics | None = None
    exposure: dict[str, Exposure] = {}
    """By system, and for the test events themselves, under `taken`."""
    lists: dict[str, ListFigures] = {}
    together: BasketFigures | None = None
    user_examples: list[UserExample] = []
    item_examples: list[ItemExample] = []

    @property
    def index_recall(self) -> float | None:
        return self.index.get("recall")
