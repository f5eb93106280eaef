"""The record of one run: what `towerline runs` shows and what the report is drawn from."""

import json
from datetime import datetime
from typing import Any, Literal, Self

from towerline.errors import TowerlineError
from towerline.evaluation.results import Evaluation, Result

FORMAT = 1

Outcome = Literal["running", "promoted", "published", "refused", "skipped", "failed"]


class Check(Result):
    """One thing that the gate looked at."""

    name: str
    passed: bool
    finding: str


class Verdict(Result):
    promote: bool
    status: Literal["passed", "below baseline", "unevaluated", "overridden", "refused"]
    reason: str
    checks: list[Check] = []


class RunRecord(Result):
    """Everything but the id and the start is optional, since a run can end at any step."""

    format: int = FORMAT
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
    def from_json(cls, text: str | bytes) -> Self:
        values = json.loads(text)
        if values.get("format", FORMAT) > FORMAT:
            raise TowerlineError(
                f"run {values.get('id')} is recorded in format {values['format']}, and this "
                f"Towerline reads up to format {FORMAT}: upgrade it"
            )
        return cls.model_validate(values)

    @property
    def why(self) -> str:
        """The reason for the outcome."""
        return self.reason or (self.verdict.reason if self.verdict else "")

    @property
    def label(self) -> str:
        """The outcome, with the gate's reservation about a model that went live."""
        if self.outcome == "promoted" and self.verdict and self.verdict.status != "passed":
            return f"promoted, {self.verdict.status}"
        if self.outcome == "failed" and self.step:
            return f"failed in {self.step}"
        return self.outcome
