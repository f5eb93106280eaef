"""InfoNCE: a sampled softmax over each query's positive and the batch's shared negatives."""

from typing import Any

import tensorflow as tf

MASKED = -1e9
# Scores over the temperature reach 100. Shifted to stay below this, their exponentials fit float32.
LARGEST_LOGIT = 55.0


def info_nce(
    queries: tf.Tensor,
    positives: tf.Tensor,
    negatives: tf.Tensor,
    log_probability: tf.Tensor,
    masked: tf.Tensor,
    temperature: tf.Tensor,
    hard_ratio: float = 1.0,
) -> tf.Tensor:
    """The loss of each query.

    Args:
        queries: [queries, dim], of unit length, as are the items.
        positives: [queries, dim].
        negatives: [negatives, dim].
        log_probability: [negatives], the log of each one's expected count in the draw. The logQ
            correction subtracts it, so that the sample estimates the softmax over all items.
        masked: [queries, negatives], true for accidental hits and other false negatives.
        hard_ratio: the share of each query's negatives to keep, highest scores first.
    """
    if hard_ratio < 1:
        scores = tf.where(masked, MASKED, tf.matmul(queries, negatives, transpose_b=True))
        kept = max(1, round(hard_ratio * masked.shape[1]))
        masked |= scores < tf.math.top_k(scores, kept).values[:, -1:]
    shift = tf.stop_gradient(tf.nn.relu(1 / temperature - LARGEST_LOGIT))
    positive = tf.reduce_sum(queries * positives, axis=1) / temperature - shift
    log_rest = _log_sum_exp(queries, negatives / temperature, -log_probability - shift, masked)
    return tf.nn.softplus(log_rest - positive)


def _log_sum_exp(
    queries: tf.Tensor, items: tf.Tensor, offsets: tf.Tensor, masked: tf.Tensor
) -> tf.Tensor:
    """The [queries, items] matrix is the step's largest, so its gradient reuses it as it is."""

    @tf.custom_gradient
    def of(queries: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, Any]:
        logits = tf.nn.bias_add(tf.matmul(queries, items, transpose_b=True), offsets)
        odds = tf.where(masked, 0.0, tf.exp(logits))
        total = tf.reduce_sum(odds, axis=1) + 1e-30

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            share = (upstream / total)[:, None]
            return odds @ items * share, tf.matmul(odds, queries * share, transpose_a=True)

        return tf.math.log(total), gradient

    return of(queries, items)


def weighted_mean(losses: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.reduce_sum(losses * weights), tf.reduce_sum(weights))


def outscoring(
    queries: tf.Tensor, positives: tf.Tensor, negatives: tf.Tensor, masked: tf.Tensor
) -> tf.Tensor:
    """[queries], how many negatives score above the positive."""
    positive = tf.reduce_sum(queries * positives, axis=1, keepdims=True)
    above = tf.matmul(queries, negatives, transpose_b=True) > positive
    return tf.reduce_sum(tf.cast(above & ~masked, tf.float32), axis=1)
