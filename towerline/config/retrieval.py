"""Settings."""

from towerline.strict import StrictModel


class IndexSettings(StrictModel):
    pass


class BulkSettings(StrictModel):
    pass
