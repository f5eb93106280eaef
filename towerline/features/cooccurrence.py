"""Spectral initialisation of item embeddings, from co-occurrence in histories."""

import numpy as np

from towerline.features.histories import Histories

# Few rounds leave local structure in the vectors; more would keep only the broadest tastes.
ROUNDS = 3


def spectral_vectors(histories: Histories, n_items: int, dim: int, seed: int) -> np.ndarray:
    """[items, dim] with entries of about 1: noise, smoothed over the graph of users and items.

    This is subspace iteration on the normalised co-occurrence matrix, which is never formed.
    """
    vectors = np.random.default_rng([seed, 1]).standard_normal((n_items, dim), np.float32)
    damping = np.maximum(histories.item_counts(n_items), 1)[:, None].astype(np.float32) ** -0.5
    for _ in range(ROUNDS):
        vectors *= damping
        smoothed = np.zeros_like(vectors)
        for block in histories.blocks():
            had = block.matrix(n_items)
            lengths = np.maximum(block.lengths, 1)[:, None].astype(np.float32)
            smoothed += had.T @ (had @ vectors / lengths)
        vectors = _whitened(smoothed * damping)
    vectors *= damping
    vectors -= vectors.mean(axis=0)
    return vectors / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True) + 1e-30)


def _whitened(vectors: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    # A small log spans fewer directions than there are dimensions.
    scales = np.maximum(variances, 1e-6 * variances[-1]) ** -0.5
    return vectors @ (axes * scales @ axes.T).astype(np.float32)
