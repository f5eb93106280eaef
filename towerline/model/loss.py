"""InfoNCE: a softmax over each query's positive and the negatives that the batch shares."""

import tensorflow as tf

MASKED = -1e9


def info_nce(
    positive: tf.Tensor,
    negative: tf.Tensor,
    log_probability: tf.Tensor,
    masked: tf.Tensor,
    hard_ratio: float = 1.0,
) -> tf.Tensor:
    """The loss of each query.

    Args:
        positive: [queries], scores over the temperature.
        negative: [queries, negatives], the same.
        log_probability: [negatives], the log of how often each is expected in the draw. Dividing
            by it makes the sum over the drawn negatives an estimate of the sum over all items.
        masked: [queries, negatives], true where an item is no negative for the query.
        hard_ratio: the share of each query's negatives to keep, highest scores first.
    """
    if hard_ratio < 1:
        scores = tf.where(masked, MASKED, negative)
        kept = max(1, round(hard_ratio * negative.shape[1]))
        masked |= scores < tf.math.top_k(scores, kept).values[:, -1:]
    corrected = tf.where(masked, MASKED, negative - log_probability)
    top = tf.stop_gradient(tf.maximum(positive, tf.reduce_max(corrected, axis=1)))
    total = tf.exp(positive - top) + tf.reduce_sum(tf.exp(corrected - top[:, None]), axis=1)
    return tf.math.log(total) + top - positive


def weighted_mean(losses: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.reduce_sum(losses * weights), tf.reduce_sum(weights))


def outscoring(positive: tf.Tensor, negative: tf.Tensor, masked: tf.Tensor) -> tf.Tensor:
    """[queries], how many negatives score above the positive."""
    return tf.reduce_sum(tf.cast((negative > positive[:, None]) & ~masked, tf.float32), axis=1)
