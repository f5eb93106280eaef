"""What an evaluation finds, as plain data that is stored with the run."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from towerline.questions import NEXT_VISIT, Question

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

Figures = dict[str, float]


class Result(BaseModel):
    """NaN is refused because it is not JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Estimate(Result):
    """A mean over users, with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Difference(Estimate):
    """This model's NDCG@10 less a rival's, paired by user."""

    error: float
    """The standard error of the mean."""


class Slice(Result):
    """Figures on one part of the test slice."""

    name: str
    definition: str
    users: int
    figures: dict[str, dict[str, Estimate]]
    """By system, then by metric."""


class ContextFigures(Result):
    """Each test event as a query of its own, asked without and with its context."""

    events: int
    without: Figures
    given: Figures
    gain: Difference


class Lift(Result):
    """The share of events that a user's own top 10 holds, less the share that another's holds."""

    value: float
    error: float
    users: int


class Exposure(Result):
    """Shares of listed items by how popular they were before the test slice."""

    head: float
    tail: float
    cold: float


class Item(Result):
    id: str
    name: str
    hit: bool = False
    """Whether the item was both recommended and taken."""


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


class Comparison(Result):
    """A model, its baselines and the live model, all asked one question about the same users."""

    question: Question = NEXT_VISIT
    users: int = 0
    """How many of the test users were scored. With none, there are no figures."""
    metrics: Figures = {}
    baselines: dict[str, Figures] = {}
    live: Figures | None = None
    intervals: dict[str, dict[str, Estimate]] = {}
    """By system, then by metric."""
    differences: dict[str, Difference] = {}
    """By rival."""
    steady: "Comparison | None" = None
    """Where a few items surged lately, as in a sale: the comparison on all other items."""

    @property
    def systems(self) -> dict[str, Figures]:
        """The figures of this model, the live one and each baseline, in that order."""
        models = {MODEL: self.metrics, LIVE: self.live}
        return {name: figures for name, figures in (models | self.baselines).items() if figures}

    @property
    def best_baseline(self) -> str | None:
        return max(self.baselines, key=lambda name: self.baselines[name][HEADLINE], default=None)

    @property
    def baseline_headline(self) -> float | None:
        return max((figures[HEADLINE] for figures in self.baselines.values()), default=None)


class Evaluation(Comparison):
    """The comparison on the question that the log mostly poses, and all else that was measured."""

    seen: str
    input_events: int
    items: int
    """The size of the catalogue that was ranked."""
    split: dict[str, Any] = {}
    index: dict[str, Any] = {}
    test_users: int = 0
    other: Comparison | None = None
    """The other question, where the test slice poses both."""
    surging: list[str] = []
    """The ids of the items that `steady` leaves out."""
    lifts: tuple[Lift, Lift] | None = None
    """On the test events that the live version's export had, and on the newer ones."""
    slices: list[Slice] = []
    context: ContextFigures | None = None
    exposure: dict[str, Exposure] = {}
    """By system, and for what users took, under `taken`."""
    user_examples: list[UserExample] = []
    item_examples: list[ItemExample] = []

    @property
    def index_recall(self) -> float | None:
        return self.index.get("recall")
