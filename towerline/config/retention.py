"""Settings for what a root keeps."""

from pydantic import Field

from towerline.strict import StrictModel


class RetentionSettings(StrictModel):
    keep_versions: int | None = Field(None, ge=1)
    """Each run prunes the root to this many versions, as `towerline models prune` does. By default,
    every version is kept."""
