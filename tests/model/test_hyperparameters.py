import numpy as np

from tests import planted
from towerline import Settings
from towerline.model.hyperparameters import (
    EVENTS_A_SECOND_ON_CPU,
    Statistics,
    choose_hyperparameters,
    keeping_sizes,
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


def sizes(items, history, events=600_000):
    data = Statistics(np.full(events // history, history), items)
    return choose_hyperparameters(data, planted.schema(order="at"), Settings(), None)


def test_a_tenth_more_data_moves_each_size_by_one_small_step_at_most():
    by_items = [sizes(int(items), 10) for items in 1000 * 1.1 ** np.arange(70)]
    assert np.abs(np.diff([each.architecture.dim for each in by_items])).max() == 16
    assert np.abs(np.diff([each.negative_count for each in by_items])).max() == 64
    by_history = [sizes(5000, int(length)) for length in 5 * 1.1 ** np.arange(50)]
    assert np.abs(np.diff([each.architecture.history_length for each in by_history])).max() == 16
    assert np.abs(np.diff([each.temperature for each in by_history])).max() < 0.005


def test_a_warm_start_keeps_its_embedding_size_until_the_catalogue_has_grown_well_past_it():
    earlier = sizes(4000, 10).architecture
    kept = [keeping_sizes(sizes(n, 10), earlier, Settings()).architecture.dim for n in (5000, 7000)]
    assert (earlier.dim, sizes(5000, 10).architecture.dim, *kept) == (64, 80, 64, 96)
