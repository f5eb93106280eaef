import numpy as np

from tests import planted
from towerline import Settings
from towerline.model.hyperparameters import (
    EVENTS_A_SECOND_ON_CPU,
    Statistics,
    choose_hyperparameters,
)

DATA = Statistics(np.repeat([10, 1000], [10_000, 1000]), items=5000)


def plan(seconds, clock=("order",), **model):
    settings = Settings(model=model, training={"time_budget": seconds})
    return choose_hyperparameters(
        DATA, planted.schema(**dict.fromkeys(clock, "at")), settings, None
    )


def test_a_budget_too_short_for_a_pass_goes_to_the_latest_events():
    kept = DATA.lengths.clip(0, plan(5).latest_events).sum()
    assert abs(kept - 5 * EVENTS_A_SECOND_ON_CPU) <= 1000
    assert plan(0.1).latest_events == plan(0.1).architecture.history_length
    for each in (plan(30), plan(None), plan(5, clock=())):
        assert each.latest_events > DATA.lengths.max()
