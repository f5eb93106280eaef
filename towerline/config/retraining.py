"""Settings for runs that follow earlier runs under the same root."""

from pydantic import Field

from towerline.strict import StrictModel


class RetrainingSettings(StrictModel):
    skip_unchanged: bool = True
    """End the run after ingest when data, schema, settings and code are all unchanged."""
    overdue_days: float | None = Field(None, gt=0, le=36_500)
    """Repeated runs fail once the export has had no new event for this long. By default, three
    times its longest recent wait and at least 5 days, or 35 days while no wait is known."""
    warm_start: bool = True
    """Start from the live version's weights, where its split, schema and model settings allow."""
    min_overlap: float = Field(0.1, ge=0, le=1)
    """The least share of the evaluated model's top 100 that the refreshed model's must hold."""
