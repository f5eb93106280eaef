"""The items that validation users chose among, and the weights that best explain their choices."""

from dataclasses import dataclass, replace

import faiss
import numpy as np
from scipy import sparse

from towerline.features import Histories, ragged
from towerline.metrics import ranking_metrics
from towerline.retrieval.scoring import Scoring, Terms
from towerline.retrieval.signals import repeat_signals

NEAREST, POPULAR, RANDOM = 150, 50, 100
# In units of one user's log-likelihood: it matters only where validation events are few.
RIDGE = 3.0


@dataclass(frozen=True)
class Choices:
    """For each user, the items that might top a list, and a sample that stands for the rest."""

    offsets: np.ndarray  # [users + 1]
    items: np.ndarray  # [choices]
    log_multiplicity: np.ndarray  # [choices], how many items each stands for
    signals: np.ndarray  # [1 + trend + repeat, choices]
    trend: list[str]
    repeat: list[str]
    wanted: sparse.csr_matrix  # [users, items]
    is_wanted: np.ndarray  # [choices]

    @classmethod
    def of(
        cls,
        scoring: Scoring,
        user_vectors: np.ndarray,
        item_vectors: np.ndarray,
        histories: Histories,
        wanted: sparse.csr_matrix,
        exclude_seen: bool,
        within_visit: bool = False,
        left_out: np.ndarray | None = None,
    ) -> "Choices":
        """`left_out` is a mask of items that are no choice of anybody's."""
        n_users, n_items = wanted.shape
        own, repeat = repeat_signals(
            histories, scoring.signals, scoring.now, scoring.terms.span, within_visit
        )
        own_keys, wanted_keys = _keys_of(own), _keys_of(wanted)
        first_keys = np.arange(n_users)[:, None] * n_items
        half = scoring.tower_weight / 2
        _, nearest = faiss.knn(
            np.pad(user_vectors * half, [(0, 0), (0, 1)], constant_values=1),
            np.column_stack([item_vectors, scoring.item_bias + half * scoring.favour[:-1]]),
            min(NEAREST, n_items),
            faiss.METRIC_INNER_PRODUCT,
        )
        popular = np.argsort(-scoring.popularity)[:POPULAR]
        likely = np.concatenate(
            [(first_keys + nearest).ravel(), (first_keys + popular).ravel(), own_keys, wanted_keys]
        )
        drawn = first_keys + np.random.default_rng(0).integers(n_items, size=(n_users, RANDOM))
        keys, first = np.unique(np.concatenate([likely, drawn.ravel()]), return_index=True)
        chance = 1 - (1 - 1 / n_items) ** RANDOM
        log_multiplicity = np.where(first < len(likely), 0, -np.log(chance)).astype(np.float32)
        kept = np.ones(len(keys), bool) if left_out is None else ~left_out[keys % n_items]
        if exclude_seen:
            kept &= ~np.isin(keys, own_keys, assume_unique=True)
            repeat = {}
        else:
            # The towers have learnt a user's own items by heart, so their say on those differs.
            repeat["affinity"] = scoring.affinity(user_vectors, item_vectors, own)
        keys, log_multiplicity = keys[kept], log_multiplicity[kept]
        users, items = np.divmod(keys, n_items)
        offsets = ragged.offsets_of(np.bincount(users, minlength=n_users))

        signals = np.zeros((1 + len(scoring.signals) + len(repeat), len(keys)), np.float32)
        pairs = sparse.csr_matrix((log_multiplicity, items, offsets), shape=wanted.shape)
        signals[0] = scoring.affinity(user_vectors, item_vectors, pairs)
        for row, values in enumerate(scoring.signals.values(), start=1):
            signals[row] = values[items]
        if repeat:
            chosen = np.isin(own_keys, keys, assume_unique=True)
            places = np.searchsorted(keys, own_keys[chosen])
            signals[-len(repeat) :, places] = [values[chosen] for values in repeat.values()]
        is_wanted = np.isin(keys, wanted_keys, assume_unique=True)
        names = list(scoring.signals), list(repeat)
        return cls(offsets, items, log_multiplicity, signals, *names, wanted, is_wanted)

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

    def best(self, weights: np.ndarray, k: int) -> np.ndarray:
        """[users, k]: the places of each user's best choices, padded with -1.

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

    def head(self, weights: np.ndarray, k: int) -> "Choices":
        """For fitting only: the best `k` choices of the users who wanted one of them."""
        places = self.best(weights, k)
        places = places[(self.is_wanted[places] & (places >= 0)).any(axis=1)]
        kept = places[places >= 0]
        return replace(
            self,
            offsets=ragged.offsets_of((places >= 0).sum(axis=1)),
            log_multiplicity=np.zeros(len(kept), np.float32),
            signals=self.signals[:, kept],
            is_wanted=self.is_wanted[kept],
        )

    def quality(self, terms: Terms) -> np.ndarray:
        """Each user's NDCG@10 plus NDCG@100: lists are read at the top, and re-ranked in depth."""
        places = self.best(self.weights_of(terms), 100)
        lists = np.where(places >= 0, self.items[places], -1)
        figures = ranking_metrics(lists, self.wanted, ks=(10, 100))
        return figures["ndcg@10"] + figures["ndcg@100"]


def _keys_of(matrix: sparse.csr_matrix) -> np.ndarray:
    return ragged.row_of_each(matrix.indptr) * matrix.shape[1] + matrix.indices


def most_likely_weights(choices: Choices, start: np.ndarray, fixed: int = 0) -> np.ndarray:
    """Newton's method on a softmax over each user's choices. Users count equally, as in recall.

    The first `fixed` weights stay as they are in `start`.
    """
    firsts, users = choices.offsets[:-1], ragged.row_of_each(choices.offsets)
    share = (choices.is_wanted / np.add.reduceat(choices.is_wanted, firsts)[users]).astype("f")
    signals, observed = choices.signals, choices.signals @ share

    def loss_at(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = weights.astype(np.float32) @ signals + choices.log_multiplicity
        top = np.maximum.reduceat(logits, firsts)
        odds = np.exp(logits - top[users])
        total = np.add.reduceat(odds, firsts)
        penalty = RIDGE / 2 * np.square(weights - start).sum()
        loss = (top + np.log(total)).sum(dtype=np.float64) - observed @ weights + penalty
        return loss, odds / total[users]

    weights = start.astype(np.float64)
    loss, probability = loss_at(weights)
    for _ in range(30):
        weighted = signals * probability
        means = np.add.reduceat(weighted, firsts, axis=1).astype(np.float64)
        gradient = means.sum(axis=1) - observed + RIDGE * (weights - start)
        hessian = weighted @ signals.T - means @ means.T + RIDGE * np.eye(len(weights))
        step = np.pad(np.linalg.solve(hessian[fixed:, fixed:], gradient[fixed:]), (fixed, 0))
        if gradient @ step < 0.01:
            break
        for size in 0.5 ** np.arange(12):
            trial_loss, trial_probability = loss_at(weights - size * step)
            if trial_loss < loss:
                weights, loss, probability = weights - size * step, trial_loss, trial_probability
                break
        else:
            break
    return weights
