from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from towerline.features import Histories
from towerline.ranking.first_stage import LinearRanker, Terms
from towerline.ranking.signals import BY_OCCASION, FLOOR, item_signals, repeat_signals
from towerline.ranking.term_examples import EncodedValidation, TrainingSet
from towerline.ranking.term_fitting import choose_terms

USERS, ITEMS, SPAN = 400, 300, 100
NO_MEAN = np.zeros(ITEMS)


def test_item_signals_worked_by_hand():
    # Item 0: one user twice in a basket and once 50 ago, another just now. Item 1: 100 ago.
    histories = Histories.from_lists([[1, 0, 0, 0], [0]], [[0, 50, 100, 100], [100]])
    signals = item_signals(histories, 3, now=100, span=SPAN)
    np.testing.assert_allclose(np.exp(signals["popular"]) - FLOOR, [2, 1, 0, 0], atol=1e-6)
    np.testing.assert_allclose(np.exp(signals["recent"]) - FLOOR, [2, 0.25, 0, 0], atol=1e-6)
    np.testing.assert_allclose(np.exp(signals["repeated"]), [6 / 5, 1, 1, 1], atol=1e-6)
    assert signals["unseen"].tolist() == [0, 0, 1, 1]

    own, repeat = repeat_signals(histories, signals, 100, SPAN, frozenset())
    assert (own.rows.tolist(), own.items.tolist()) == ([0, 0, 1], [0, 1, 0])
    np.testing.assert_allclose(np.exp(repeat["times_had"]), [2, 1, 1], 1e-6)
    np.testing.assert_allclose(np.exp(repeat["lately_had"]) - FLOOR, [1 + 0.5**0.5, 0.5, 1], 1e-6)


def test_without_times_recency_counts_occasions():
    histories = Histories.from_lists([[2, 0, 2, 1]], [[1, 2, 3, 4]])
    _, repeat = repeat_signals(histories, item_signals(histories, 3, 4, None), 4, None, BY_OCCASION)
    np.testing.assert_allclose(np.expm1(repeat["occasions_since"]), [2, 0, 1], atol=1e-6)


def test_a_sampled_item_fills_a_rank_for_each_item_that_it_stands_for():
    wanted = sparse.csr_matrix([[0, 0, 1]])
    scores, stands_for = np.array([[3, 2, 1]], "f"), np.log([1, 3, 1])
    data = TrainingSet(
        np.array([0, 3]), np.arange(3), stands_for, scores, [], [], wanted, np.arange(3) == 2
    )
    assert data.top_k(np.ones(1), 6).tolist() == [[0, 1, 1, 1, 2, -1]]
    assert data.quality(Terms()) == pytest.approx([2 / np.log2(6)])


def fitted(pick_next, exclude_seen=False, mean_scores=NO_MEAN):
    """Terms for random towers and histories, and next items that `pick_next` plants."""
    rng = np.random.default_rng(0)
    users, items = (rng.standard_normal((n, 8), "f") / 8**0.5 for n in (USERS, ITEMS))
    past = rng.integers(10, ITEMS, size=(USERS, 6))
    past[:, -1] = rng.integers(10, size=USERS)  # items 0 to 9 are new, and everywhere
    histories = Histories.from_lists(past, [[0, 100, 200, 300, 400, 1000]] * USERS)
    wanted = np.eye(ITEMS)[pick_next(rng, past, users @ items.T)]
    ranker = LinearRanker.of(Terms(towers=5, span=SPAN), histories, ITEMS).with_mean_affinity(
        mean_scores
    )
    terms = choose_terms(
        EncodedValidation(
            ranker, users, items, histories, sparse.csr_matrix(wanted), exclude_seen, BY_OCCASION
        )
    )
    return replace(ranker, terms=terms), (histories, users, items)


def test_the_weight_of_the_towers_is_recovered():
    ranker, _ = fitted(
        lambda rng, _, scores: (3 * scores + rng.gumbel(size=scores.shape)).argmax(1)
    )
    assert ranker.terms.towers == pytest.approx(3, abs=0.5)


def test_a_trend_lifts_the_items_that_are_rising():
    ranker, _ = fitted(lambda rng, past, _: (past[:, -1] + rng.integers(1, 10, USERS)) % 10, True)
    assert set(np.argsort(-ranker.item_bias)[:10]) == set(range(10))
    assert ranker.terms.towers < 1
    assert not ranker.terms.repeat


def test_the_repeat_term_rises_where_users_come_back_and_falls_where_they_never_do():
    again, given = fitted(lambda rng, past, _: past[np.arange(USERS), rng.integers(5, size=USERS)])
    never, _ = fitted(lambda rng, past, _: (past[:, -1] + rng.integers(1, 10, USERS)) % 10)
    assert np.median(again.seen_items(*given).bonus) > 3
    assert (seen := never.seen_items(*given)).bonus[seen.items < 10].mean() < -1


def test_the_towers_lose_their_say_on_own_items_where_repeats_ignore_them():
    def pick(rng, past, scores):
        liked = (8 * scores + rng.gumbel(size=scores.shape)).argmax(1)
        again = past[np.arange(USERS), rng.integers(5, size=USERS)]
        return np.where(np.arange(USERS) % 2, liked, again)

    ranker, (histories, users, items) = fitted(pick)
    seen = ranker.seen_items(histories, users, items)
    by_towers = ranker.terms.towers * (users @ items.T)[seen.rows, seen.items]
    assert ranker.terms.towers > 4
    assert np.polyfit(by_towers, by_towers + seen.bonus, 1)[0] < 0.4


@pytest.mark.parametrize("lasting", [True, False])
def test_what_the_typical_user_likes_counts_only_where_it_lasts(lasting):
    mean_scores = np.random.default_rng(1).normal(0, 0.3, ITEMS)

    def pick(rng, _, scores):
        return (5 * (scores - mean_scores * (not lasting)) + rng.gumbel(size=scores.shape)).argmax(
            1
        )

    ranker, _ = fitted(pick, mean_scores=mean_scores)
    assert ranker.terms.towers == pytest.approx(5, abs=1)
    assert np.polyfit(mean_scores, ranker.item_bias, 1)[0] == pytest.approx(
        0 if lasting else -5, abs=1
    )


def test_ranker_survives_saving(tmp_path):
    ranker, given = fitted(lambda _, past, __: past[:, 0])
    ranker.with_new_items(2).save(tmp_path)
    loaded = LinearRanker.load(tmp_path)
    assert loaded.item_bias.tolist() == [*ranker.item_bias, *[ranker.new_item_bias] * 2]
    assert (loaded.seen_items(*given).bonus == ranker.seen_items(*given).bonus).all()
