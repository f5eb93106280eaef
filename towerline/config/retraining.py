"""Settings for runs that follow earlier runs under the same root."""

from pydantic import Field

from towerline.strict import StrictModel


class RetrainingSettings(StrictModel):
    skip_unchanged: bool = True
    """End the run after ingest when data, schema, settings and code version are all unchanged."""
    warm_start: bool = True
    """Start from the live version's weights, where its split, schema and model settings allow."""
    min_overlap: float = Field(0.1, ge=0, le=1)
    """The least share of the evaluated model's top 100 that the refreshed model's must hold."""
