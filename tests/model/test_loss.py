from math import exp, log

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_recommenders as tfrs

from towerline.model import loss, ops
from towerline.model.training.optimizer import Optimizer

QUERIES = tf.constant([[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]])
ITEMS = tf.constant([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
OWN = tf.eye(3, dtype=tf.bool)
# Scores over a temperature of 0.5: [[2, 0, -2], [0, 2, 0], [1.2, 1.6, -1.2]].


def losses(probabilities=(1.0, 1.0, 1.0), temperature=0.5, hard_ratio=1.0):
    arguments = tf.math.log(probabilities), OWN, tf.constant(temperature), hard_ratio
    return loss.info_nce(QUERIES, ITEMS, ITEMS, *arguments).numpy()


def test_a_loss_worked_by_hand_with_a_probability_of_1e_8():
    by_hand = [
        log(exp(2) + exp(0) / 0.25 + exp(-2) / 1e-8) - 2,
        log(exp(2) + exp(0) / 0.5 + exp(0) / 1e-8) - 2,
        log(exp(-1.2) + exp(1.2) / 0.5 + exp(1.6) / 0.25) + 1.2,
    ]
    np.testing.assert_allclose(losses((0.5, 0.25, 1e-8)), by_hand, rtol=1e-5)


@pytest.mark.parametrize("hard_negatives", [None, 3])
@pytest.mark.parametrize("seed", range(3))
def test_with_in_batch_negatives_it_is_the_loss_of_tfrs(seed, hard_negatives):
    """TFRS also corrects the positive's logit, so they coincide where no item is sampled."""
    rng, ids = np.random.default_rng(seed), np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 0])
    queries, items = (ops.unit_length(rng.normal(size=(10, 4)).astype("f")) for _ in range(2))
    weights = tf.constant(rng.uniform(0, 3, 10), tf.float32)
    task = tfrs.tasks.Retrieval(
        temperature=0.1, num_hard_negatives=hard_negatives, remove_accidental_hits=True
    )
    theirs = task(queries, items, weights, candidate_ids=tf.constant(ids))
    hits, ratio = tf.constant(ids[:, None] == ids), (hard_negatives or 10) / 10
    ours = loss.info_nce(queries, items, items, tf.zeros(10), hits, tf.constant(0.1), ratio)
    assert float(tf.reduce_sum(ours * weights)) == pytest.approx(float(theirs), rel=1e-5)


def test_its_logq_correction_is_that_of_tfrs():
    """With further candidates that were sampled, beside a positive that is always there."""
    rng = np.random.default_rng(0)
    query, items = (ops.unit_length(rng.normal(size=(n, 4)).astype("f")) for n in (1, 8))
    chances = tf.constant([1, *rng.uniform(0.01, 1, 7)], tf.float32)
    task = tfrs.tasks.Retrieval(temperature=0.1)
    theirs = task(query, items, candidate_sampling_probability=chances)
    log_q, masked = tf.math.log(chances[1:]), tf.zeros([1, 7], tf.bool)
    [ours] = loss.info_nce(query, items[:1], items[1:], log_q, masked, tf.constant(0.1))
    assert float(ours) == pytest.approx(float(theirs), rel=1e-5)


def test_the_lowest_temperature_does_not_overflow():
    np.testing.assert_allclose(losses((1e-8,) * 3, 0.01)[2], 80 + log(1e8) + 60, rtol=1e-5)


def test_mining_keeps_the_hardest_negative_that_is_not_masked():
    hardest = losses(hard_ratio=0.3)
    assert hardest[0] == pytest.approx(log(exp(2) + exp(0)) - 2, rel=1e-5)
    assert hardest[2] == pytest.approx(log(exp(-1.2) + exp(1.6)) + 1.2, rel=1e-5)


def test_weights_are_normalised_by_their_sum():
    assert loss.weighted_mean(tf.constant([1.0, 6.0, 99.0]), tf.constant([4.0, 1.0, 0.0])) == 2


def test_negatives_above_their_positive_are_counted():
    assert loss.outscoring(QUERIES, ITEMS, ITEMS, OWN).numpy().tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    "function",
    [
        ops.rms_norm,
        ops.unit_length,
        ops.gelu,
        lambda x: ops.take_rows(x, tf.constant([2, 0, 2])),
        lambda x: loss.info_nce(
            x, ITEMS, x * 0.5, tf.constant([0.0, -1, -2]), OWN, 1 + x[0, 0] ** 2
        ),
    ],
)
def test_written_out_gradients_match_finite_differences(function):
    values = tf.constant(np.random.default_rng(0).normal(size=(3, 2)), tf.float32)
    (written,), (numeric,) = tf.test.compute_gradient(function, [values])
    np.testing.assert_allclose(written, numeric, atol=5e-3)


@pytest.mark.parametrize("rows", [3, 50])
def test_a_table_update_is_rms_prop_on_the_used_rows_and_spares_the_rest(rows):
    start = np.random.default_rng(0).normal(size=(rows, 2)).astype("f")
    table = tf.Variable(start, name="rows")
    sparse = tf.IndexedSlices(tf.constant([[1.0, 2], [3, -4], [-2, 1]]), [2, 0, 2], [rows, 2])
    sparse = tf.IndexedSlices(sparse.values, tf.constant(sparse.indices), tf.constant([rows, 2]))
    optimizer = Optimizer([table])
    for step in (1.0, 2.0):
        optimizer.apply([sparse], tf.constant(0.1), tf.constant(step))
    # A steady gradient, here [3, -4] and [1 - 2, 2 + 1], moves each entry by the rate at each step.
    move, decay = 0.1 * np.array([[-1, 1], [1, -1]]), 1 - 0.1 * 0.01
    expected = (start[[0, 2]] * decay + move) * decay + move
    np.testing.assert_allclose(table.numpy()[[0, 2]], expected, atol=1e-5)
    assert (np.delete(table.numpy(), [0, 2], 0) == np.delete(start, [0, 2], 0)).all()
