"""Settings of the index, the second stage and bulk lists."""

from typing import Literal

from pydantic import Field

from towerline.strict import StrictModel, Strings


class IndexSettings(StrictModel):
    recall: float = Field(default=0.97, gt=0, le=1)
    """The share of the exact top `k` that the index must find. 1 means exact search."""
    k: int = Field(default=100, ge=1, le=10_000)
    """The length of the lists on which the index is tuned and its recall is measured."""
    exact_below: int = Field(default=50_000, ge=0)
    """Catalogues with fewer items than this are searched exactly, without tuning."""


class RankingSettings(StrictModel):
    enabled: bool = True
    """Whether boosted trees may order several sources' candidates. False gives one stage."""


class BulkSettings(StrictModel):
    enabled: bool = False
    """Whether the pipeline writes a file of lists once a model is published."""
    question: Literal["recommend", "similar", "together"] = "recommend"
    """`recommend` gives a list for every user, and the others one for every item."""
    list: str | None = None
    """The named list whose rules hold."""
    fields: Strings = ()
    """Item columns to write beside each item."""
    k: int = Field(default=100, ge=1)
    """The length of each list."""
    shards: int = Field(default=1, ge=1, le=500)
    """How many parallel steps share the lists. Each writes one file."""
    format: Literal["parquet", "jsonl", "csv"] = "parquet"
    """The format of the files."""
