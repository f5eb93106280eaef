"""Fits the weights of the score's terms on validation events."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import faiss
import numpy as np
from scipy import sparse

from towerline.features import Histories, ragged
from towerline.metrics import ranking_metrics
from towerline.retrieval.scoring import Scoring, Terms, popular_weights, typical_user
from towerline.retrieval.signals import repeat_signals

if TYPE_CHECKING:
    from towerline.data import EventLog
    from towerline.model import Recommender

logger = logging.getLogger(__name__)

MAX_USERS = 4_000
NEAREST, POPULAR, RANDOM = 150, 50, 100
# In units of one user's log-likelihood: it matters only where validation events are few.
RIDGE = 3.0
TREND_PRIOR = {"trending": 0.25, "recent": 0.75}


def fit_terms(recommender: "Recommender", log: "EventLog") -> Terms:
    """The terms that best explain the validation events, given the training events before them."""
    from towerline.model.validation import HeldOut, span_of

    held_out = HeldOut.of(recommender.extractor, log, MAX_USERS, recommender.settings.seed)
    start = Terms(towers=1 / recommender.temperature, span=span_of(log))
    if not recommender.settings.model.use_terms:
        return start
    if start.span:
        prior = {"personal_only": True, "trend": TREND_PRIOR, "origin": "towers and trend"}
        start = start.model_copy(update=prior)
    if not len(held_out.queries):
        return start
    user_vectors = recommender.encode_users(held_out.queries)
    if start.personal_only:
        user_vectors -= typical_user(recommender, held_out.past, start)
    item_vectors = recommender.encode_items()
    terms = choose_terms(
        Scoring.of(start, held_out.past, len(item_vectors)),
        user_vectors,
        item_vectors,
        held_out.queries.histories,
        held_out.wanted,
        log.seen == "exclude",
    )
    logger.info("score terms: %s", terms.model_dump_json())
    return terms


def choose_terms(
    scoring: Scoring,
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
    histories: Histories,
    wanted: sparse.csr_matrix,
    exclude_seen: bool,
) -> Terms:
    """Fit all weights at once, and keep them unless a simpler ranking is clearly better."""
    choices = Choices.of(scoring, user_vectors, item_vectors, histories, wanted, exclude_seen)
    start, popular = scoring.terms, popular_weights(scoring.terms.span)
    simple = [start, Terms(towers=0, trend=popular, span=start.span, origin="popularity")]
    if not exclude_seen:
        again = {"had": 1000.0, "often_had" if start.span else "times_had": 100.0}
        simple.append(simple[1].model_copy(update={"repeat": again, "origin": "buy it again"}))
    fitted = choices.terms_from(_maximise_likelihood(choices, choices.weights_of(start)), start)
    rival = max(simple, key=lambda terms: choices.ndcg(terms).mean())
    lead = choices.ndcg(rival) - choices.ndcg(fitted)
    return rival if lead.mean() > lead.std() / np.sqrt(len(lead)) else fitted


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
    ) -> "Choices":
        n_users, n_items = wanted.shape
        own, repeat = repeat_signals(histories, scoring.signals, scoring.now, scoring.terms.span)
        own_keys, wanted_keys = _keys_of(own), _keys_of(wanted)
        first_keys = np.arange(n_users)[:, None] * n_items
        _, nearest = faiss.knn(
            user_vectors, item_vectors, min(NEAREST, n_items), faiss.METRIC_INNER_PRODUCT
        )
        popular = np.argsort(-scoring.popularity)[:POPULAR]
        likely = np.concatenate(
            [(first_keys + nearest).ravel(), (first_keys + popular).ravel(), own_keys, wanted_keys]
        )
        drawn = first_keys + np.random.default_rng(0).integers(n_items, size=(n_users, RANDOM))
        keys, first = np.unique(np.concatenate([likely, drawn.ravel()]), return_index=True)
        chance = 1 - (1 - 1 / n_items) ** RANDOM
        log_multiplicity = np.where(first < len(likely), 0, -np.log(chance)).astype(np.float32)
        if exclude_seen:
            kept, repeat = ~np.isin(keys, own_keys, assume_unique=True), {}
            keys, log_multiplicity = keys[kept], log_multiplicity[kept]
        users, items = np.divmod(keys, n_items)
        offsets = ragged.offsets_of(np.bincount(users, minlength=n_users))

        signals = np.zeros((1 + len(scoring.signals) + len(repeat), len(keys)), np.float32)
        for user, vector in enumerate(user_vectors):
            part = slice(offsets[user], offsets[user + 1])
            signals[0, part] = item_vectors[items[part]] @ vector
        for row, values in enumerate(scoring.signals.values(), start=1):
            signals[row] = values[items]
        if repeat:
            signals[-len(repeat) :, np.searchsorted(keys, own_keys)] = list(repeat.values())
        is_wanted = np.isin(keys, wanted_keys, assume_unique=True)
        names = list(scoring.signals), list(repeat)
        return cls(offsets, items, log_multiplicity, signals, *names, wanted, is_wanted)

    def weights_of(self, terms: Terms) -> np.ndarray:
        trend = [terms.trend.get(name, 0) for name in self.trend]
        repeat = [terms.repeat.get(name, 0) for name in self.repeat]
        return np.array([terms.towers, *trend, *repeat], np.float32)

    def terms_from(self, weights: np.ndarray, start: Terms) -> Terms:
        towers, *rest = weights.tolist()
        return Terms(
            towers=max(towers, 0),
            trend=dict(zip(self.trend, rest, strict=False)),
            repeat=dict(zip(self.repeat, rest[len(self.trend) :], strict=True)),
            span=start.span,
            personal_only=start.personal_only,
            origin="fitted",
        )

    def ndcg(self, terms: Terms, k: int = 10) -> np.ndarray:
        scores = self.weights_of(terms) @ self.signals
        lists = np.full((len(self.offsets) - 1, k), -1)
        for user, row in enumerate(lists):
            start, stop = self.offsets[user : user + 2]
            best = start + np.argsort(-scores[start:stop])[:k]
            row[: len(best)] = self.items[best]
        return ranking_metrics(lists, self.wanted, ks=(k,))[f"ndcg@{k}"]


def _keys_of(matrix: sparse.csr_matrix) -> np.ndarray:
    return ragged.row_of_each(matrix.indptr) * matrix.shape[1] + matrix.indices


def _maximise_likelihood(choices: Choices, start: np.ndarray) -> np.ndarray:
    """Newton's method on a softmax over each user's choices. Users count equally, as in recall."""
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
        step = np.linalg.solve(hessian, gradient)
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
