"""Settings."""

from towerline.strict import StrictModel


class FeatureSettings(StrictModel):
    pass


class ModelSettings(StrictModel):
    pass


class TrainingSettings(StrictModel):
    pass
