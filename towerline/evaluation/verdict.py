"""The gate's decision."""

from typing import Literal

from pydantic import BaseModel


class Check(BaseModel, frozen=True):
    """The result of one of the gate's checks."""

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
