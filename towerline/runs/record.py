"""The record of one run: what `towerline runs` shows and what the report is drawn from."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from towerline.errors import TowerlineError
from towerline.evaluation.results import HEADLINE, Evaluation
from towerline.evaluation.verdict import Verdict

FORMAT = 3

Outcome = Literal["running", "promoted", "published", "refused", "skipped", "failed"]


class _FormatHeader(BaseModel, frozen=True):
    format: int = FORMAT


class RunRecord(_FormatHeader, frozen=True):
    """Everything but the id and the start is optional, since a run can end at any step."""

    id: str
    started: datetime
    finished: datetime | None = None
    outcome: Outcome = "running"
    """A run is `published` when it wrote a version that did not go live."""
    step: str = ""
    """The step that is running, or that failed."""
    reason: str = ""
    """Why the run was skipped or failed. The gate's reason is in the verdict."""
    source: str = ""
    """Where the events came from."""
    version: str | None = None
    """The version that this run published."""
    live_version: str | None = None
    """The version that was live when the run started."""
    forgotten: str = ""
    """The edition of the list of forgotten users whose rows the run dropped."""
    verdict: Verdict | None = None
    evaluation: Evaluation | None = None
    profile: dict[str, Any] = {}
    drift: list[Any] = []
    training: dict[str, Any] = {}
    seconds: dict[str, float] = {}
    """Wall time by step."""
    peak_memory_mb: dict[str, float] = {}
    settings: dict[str, Any] = {}

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "a run") -> Self:
        try:
            if (found := _FormatHeader.model_validate_json(text).format) <= FORMAT:
                return cls.model_validate_json(text)
        except ValidationError:
            raise TowerlineError(f"the record of {name} is damaged") from None
        raise TowerlineError(
            f"the record of {name} has format {found}, and this Towerline reads up to {FORMAT}: "
            "upgrade Towerline"
        )

    @property
    def why(self) -> str:
        """The reason for the outcome."""
        return self.reason or (self.verdict.reason if self.verdict else "")

    @property
    def remedy(self) -> str:
        return self.verdict.remedy if self.verdict else ""

    @property
    def label(self) -> str:
        """The outcome, with the gate's status if the model was promoted without passing."""
        if self.outcome == "promoted" and self.verdict and self.verdict.status != "passed":
            return f"promoted, {self.verdict.status}"
        if self.outcome == "failed" and self.step:
            return f"failed in {self.step}"
        return self.outcome

    @property
    def headline(self) -> float | None:
        """The model's NDCG@10, if the run got as far as measuring it."""
        return self.evaluation.metrics.get(HEADLINE) if self.evaluation else None
