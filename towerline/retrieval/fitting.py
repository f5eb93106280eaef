"""Fits the weights of the score's terms on validation events."""

import logging
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from towerline.data import TEST, VALIDATION, EventLog
from towerline.features import Histories
from towerline.retrieval.choices import Choices, most_likely_weights
from towerline.retrieval.scoring import Scoring, Terms, popular_weights, scoring_for

if TYPE_CHECKING:
    from towerline.model import Recommender

logger = logging.getLogger(__name__)

MAX_USERS = 4_000
HEAD = 50
TREND_PRIOR = {"trending": 0.25, "recent": 0.75}


def fit_terms(recommender: "Recommender", log: EventLog, of_slice: int = VALIDATION) -> Terms:
    """The terms that best explain a held-out slice of the events, given those before it."""
    from towerline.model.validation import HeldOut, span_of

    seed = recommender.settings.seed
    held_out = HeldOut.of(recommender.extractor, log, MAX_USERS, seed, of_slice)
    start = Terms(towers=1 / recommender.temperature, span=span_of(log))
    if not recommender.settings.model.use_terms:
        return start
    if start.span:
        prior = {"personal_only": True, "trend": TREND_PRIOR, "origin": "towers and trend"}
        start = start.model_copy(update=prior)
    if not len(held_out.queries):
        return start
    item_vectors = recommender.encode_items()
    terms = choose_terms(
        scoring_for(recommender, start, held_out.past, item_vectors),
        recommender.encode_users(held_out.queries),
        item_vectors,
        held_out.queries.histories,
        held_out.wanted,
        log.seen == "exclude",
    )
    logger.info("score terms: %s", terms.model_dump_json())
    return terms


def refreshed_terms(terms: Terms, evaluated: "Recommender", log: EventLog) -> Terms:
    """For the model that is served: halfway to the terms of the newest span, since habits drift.

    The evaluated towers never learnt that span, so it gives their weight without bias.
    """
    if terms.span is None or terms.origin != "fitted":
        return terms
    newest = fit_terms(evaluated, log, TEST)
    if newest.origin != "fitted":
        return terms

    def halfway(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
        return {name: (weight + second[name]) / 2 for name, weight in first.items()}

    return terms.model_copy(
        update={
            "towers": (terms.towers + newest.towers) / 2,
            "trend": halfway(terms.trend, newest.trend),
            "repeat": halfway(terms.repeat, newest.repeat),
        }
    )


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
    start = scoring.terms
    simple = [
        start,
        Terms(towers=0, trend=popular_weights(start.span), span=start.span, origin="popularity"),
    ]
    again = {} if exclude_seen else {"had": 2.5, "often_had" if start.span else "times_had": 1.0}
    if again:
        outright = {name: 400 * weight for name, weight in again.items()}
        simple.append(simple[1].model_copy(update={"repeat": outright, "origin": "buy it again"}))

    # Likelihood is spent mostly on the long tail, so the head of the lists is fitted again.
    overall = most_likely_weights(choices, choices.weights_of(start))
    head = choices.head(overall, HEAD)
    at_head = most_likely_weights(head, overall) if len(head.is_wanted) else overall
    towards_again = choices.weights_of(Terms(towers=0, repeat=again))
    fitted = [
        choices.terms_from(weights + lean * towards_again, start)
        for weights in (overall, (overall + at_head) / 2, at_head)
        for lean in ((0, 0.3, 0.6) if again else (0,))
    ]
    (best, ours), (rival, theirs) = (
        max(((terms, choices.quality(terms)) for terms in group), key=lambda pair: pair[1].mean())
        for group in (fitted, simple)
    )
    lead = theirs - ours
    return rival if lead.mean() > lead.std() / np.sqrt(len(lead)) else best
