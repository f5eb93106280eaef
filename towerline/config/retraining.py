"""Settings."""

from towerline.strict import StrictModel


class RetrainingSettings(StrictModel):
    pass
