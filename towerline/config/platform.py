"""Settings."""

from towerline.strict import StrictModel


class PlatformSettings(StrictModel):
    pass
