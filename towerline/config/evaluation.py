"""Settings."""

from towerline.strict import StrictModel


class EvaluationSettings(StrictModel):
    pass


class GateSettings(StrictModel):
    pass
