"""Settings for measuring a model and for deciding whether it goes live."""

from typing import Annotated

from pydantic import Field

from towerline.strict import StrictModel


class EvaluationSettings(StrictModel):
    """How a model is measured on the test slice."""

    ks: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field((1, 5, 20, 50, 100), max_length=20)
    """List lengths to report, each at most 1,000. 10 is always reported."""
    max_users: int = Field(25_000, ge=1)
    """The most users to score. Beyond that, a seeded sample is taken."""
    examples: int = Field(4, ge=0, le=50)
    """How many users' histories and items' neighbours the report shows. 0 leaves them out."""


class GateSettings(StrictModel):
    """When a new model is refused in favour of the live one."""

    enabled: bool = True
    """If false, the model goes live whatever the gate finds; the findings are still recorded."""
    confidence: float = Field(0.99, gt=0.5, lt=1)
    """How sure the one-sided paired test must be to call a model clearly worse."""
    tolerance: float = Field(0.02, ge=0, lt=1)
    """The share of a rival's NDCG@10 that a model may lose without counting as worse."""
    floor: float = Field(0.5, ge=0, le=1)
    """The days covered, index recall and coverage must reach this share of the live version's."""
    min_users: int = Field(30, ge=2)
    """With fewer test users there is too little data to judge."""
    accept_changes_since: str | None = None
    """The id of a live version whose events today's export is meant to differ from. The model is
    still judged, and the setting does nothing once another version is live."""
