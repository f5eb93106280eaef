"""Settings of reading, checking and splitting the events."""

from typing import Literal

from pydantic import Field

from towerline.strict import StrictModel


class DataSettings(StrictModel):
    """Which events are used, and how much bad input is tolerated."""

    window_days: float | None = Field(None, gt=0)
    """Use only this many days of events, counted back from the newest one. By default, all."""
    max_unusable_share: float = Field(0.2, ge=0, le=1)
    """Stop when a larger share of rows is malformed or lacks a readable item, time or type."""
    max_anonymous_share: float = Field(0.5, ge=0, le=1)
    """Stop when a larger share of rows has no user."""
    max_unmatched_share: float = Field(0.5, ge=0, le=1)
    """Stop when a larger share of events finds no row in a given user or item table. A catalogue
    that has turned over passes: one whose items have events, or that has the newest events."""
    catalogue: Literal["table", "all"] = "table"
    """Which items lists may hold where an item table is given: those in it, or, for a table that
    describes only some of the items, all. Every item is learnt from."""
    memory_mb: int = Field(1024, ge=128)
    """The memory that joining and sorting may take before they spill to disk."""


class SplitSettings(StrictModel):
    """How events are divided into training, validation and test."""

    method: Literal["time", "last", "random", "none"] | None = None
    """Hold out the last days, each user's last events, random pairs, or nothing. By default a
    `timestamp` in the schema gives `time`, an `order` gives `last`, and neither gives `random`."""
    days: float | None = Field(None, gt=0)
    """The length of the test span and of the validation span. By default a tenth of the log's
    range, at most 14 days, adapted so that no slice starves."""
