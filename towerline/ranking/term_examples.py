"""The first stage's training data: held-out users' candidates, with signals and labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from towerline import ragged
from towerline.features import Histories
from towerline.index.exact import search_exactly
from towerline.index.item_sets import ItemSets
from towerline.index.keys import items_of
from towerline.metrics import ranking_metrics
from towerline.ranking.first_stage import LinearRanker, Terms
from towerline.ranking.signals import repeat_signals
from towerline.threads import in_chunks

NEAREST, POPULAR, RANDOM = 150, 50, 100


class EncodedValidation(NamedTuple):
    """Held-out users, as the towers encode them."""

    ranker: LinearRanker
    """With the weights that fitting starts from."""
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    histories: Histories
    relevant: sparse.csr_matrix
    exclude_seen: bool
    optional_signals: frozenset[str] = frozenset()
    left_out: np.ndarray | None = None
    """bool[items]: those that are no candidates."""


@dataclass(frozen=True)
class TrainingSet:
    """For each user, the items that might top a list, and a uniform sample of the rest."""

    offsets: np.ndarray  # [users + 1]
    items: np.ndarray  # [candidates]
    log_multiplicity: np.ndarray  # [candidates], the log of how many items each stands for
    signals: np.ndarray  # [1 + trend + repeat, candidates], the towers' affinity first
    trend: list[str]
    repeat: list[str]
    relevant: sparse.csr_matrix  # [users, items]
    labels: np.ndarray  # bool[candidates]

    @classmethod
    def of(cls, held_out: EncodedValidation) -> Self:
        ranker, relevant = held_out.ranker, held_out.relevant
        vectors = held_out.user_vectors, held_out.item_vectors
        seen, repeat = repeat_signals(
            held_out.histories,
            ranker.signals,
            ranker.now,
            ranker.terms.span,
            held_out.optional_signals,
        )
        positives = ItemSets(relevant.indptr, relevant.indices).pairs
        pairs, log_multiplicity = _candidates(held_out, seen.pairs, positives)
        if held_out.exclude_seen:
            repeat = {}
        else:
            # The towers have memorised a user's seen items, so on those they get another weight.
            repeat["affinity"] = ranker.affinity(*vectors, seen.rows, seen.items)
        candidates = ItemSets.of_pairs(pairs, len(seen))

        signals = np.zeros((1 + len(ranker.signals) + len(repeat), len(pairs)), np.float32)
        signals[0] = ranker.affinity(*vectors, candidates.rows, candidates.items)
        for row, values in enumerate(ranker.signals.values(), start=1):
            signals[row] = values[candidates.items]
        if repeat:
            places = candidates.find(seen.rows, seen.items)
            kept = places >= 0
            signals[-len(repeat) :, places[kept]] = [values[kept] for values in repeat.values()]
        labels = np.isin(pairs, positives, assume_unique=True)
        names = list(ranker.signals), list(repeat)
        return cls(
            candidates.offsets,
            candidates.items,
            log_multiplicity,
            signals,
            *names,
            relevant,
            labels,
        )

    def weights_of(self, terms: Terms) -> np.ndarray:
        trend = [terms.trend.get(name, 0) for name in self.trend]
        repeat = [terms.repeat.get(name, 0) for name in self.repeat]
        return np.array([terms.towers, *trend, *repeat], np.float32)

    def terms_from(self, weights: np.ndarray, start: Terms) -> Terms:
        towers, *rest = weights.tolist()
        fitted = {
            "towers": max(towers, 0),
            "trend": dict(zip(self.trend, rest, strict=False)),
            "repeat": dict(zip(self.repeat, rest[len(self.trend) :], strict=True)),
        }
        return start.model_copy(update=fitted | {"origin": "fitted"})

    def top_k(self, weights: np.ndarray, k: int) -> np.ndarray:
        """[users, k]: the places of each user's best candidates, padded with -1.

        A sampled item fills a rank for each item that it stands for. Else weights that lift the
        long tail over the likely items would look harmless.
        """
        scores = weights.astype(np.float32) @ self.signals
        ranks_filled = np.minimum(np.rint(np.exp(self.log_multiplicity)), k).astype(int)
        places = np.full((len(self.offsets) - 1, k), -1)
        for row, start, stop in zip(places, self.offsets, self.offsets[1:], strict=False):
            found = start + np.argsort(-scores[start:stop])[:k]
            found = np.repeat(found, ranks_filled[found])[:k]
            row[: len(found)] = found
        return places

    def head(self, weights: np.ndarray, k: int) -> Self:
        """For fitting only: the best `k` candidates of the users who have a positive among them."""
        places = self.top_k(weights, k)
        places = places[(self.labels[places] & (places >= 0)).any(axis=1)]
        kept = places[places >= 0]
        return replace(
            self,
            offsets=ragged.offsets_of((places >= 0).sum(axis=1)),
            log_multiplicity=np.zeros(len(kept), np.float32),
            signals=self.signals[:, kept],
            labels=self.labels[kept],
        )

    def quality(self, terms: Terms) -> np.ndarray:
        """Each user's NDCG@10 plus NDCG@100: lists are read at the top, and reranked in depth."""
        places = self.top_k(self.weights_of(terms), 100)
        lists = np.where(places >= 0, self.items[places], -1)
        figures = ranking_metrics(lists, self.relevant, ks=(10, 100))
        return figures["ndcg@10"] + figures["ndcg@100"]


def _candidates(
    held_out: EncodedValidation, seen: np.ndarray, positives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted (user, item) pairs, and their log multiplicity. `seen` and `positives` are pairs."""
    ranker, (n_users, n_items) = held_out.ranker, held_out.relevant.shape
    half = ranker.terms.towers / 2
    queries = np.pad(held_out.user_vectors * half, [(0, 0), (0, 1)], constant_values=1)
    bias = ranker.item_bias + half * ranker.mean_affinity[:-1]
    vectors = np.column_stack([held_out.item_vectors, bias])

    def search(rows: np.ndarray) -> np.ndarray:
        depth, nothing = min(NEAREST, n_items), ItemSets.empty(len(rows))
        return items_of(search_exactly(vectors, queries[rows], depth, nothing, None))

    users = np.arange(n_users)[:, None] << 32
    nearest, popular = in_chunks(search, n_users), np.argsort(-ranker.popularity)[:POPULAR]
    likely = np.concatenate([(users | nearest).ravel(), (users | popular).ravel(), seen, positives])
    drawn = users | np.random.default_rng(0).integers(n_items, size=(n_users, RANDOM))
    pairs, first = np.unique(np.concatenate([likely, drawn.ravel()]), return_index=True)
    chance = 1 - (1 - 1 / n_items) ** RANDOM
    log_multiplicity = np.where(first < len(likely), 0, -np.log(chance)).astype(np.float32)
    kept = np.ones(len(pairs), bool)
    if held_out.left_out is not None:
        kept &= ~held_out.left_out[pairs.astype(np.int32)]
    if held_out.exclude_seen:
        kept &= ~np.isin(pairs, seen, assume_unique=True)
    return pairs[kept], log_multiplicity[kept]
