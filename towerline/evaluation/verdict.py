"""The gate's decision."""

from typing import Literal

from pydantic import BaseModel


class Check(BaseModel, frozen=True):
    """One thing that the gate looked at."""

    name: str
    passed: bool
    finding: str


class Verdict(BaseModel, frozen=True):
    promote: bool
    status: Literal["passed", "below baseline", "unevaluated", "overridden", "refused"]
    reason: str
    remedy: str = ""
    """What to do about a refusal."""
    checks: list[Check] = []
