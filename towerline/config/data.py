"""Settings."""

from towerline.strict import StrictModel


class DataSettings(StrictModel):
    pass


class SplitSettings(StrictModel):
    pass
