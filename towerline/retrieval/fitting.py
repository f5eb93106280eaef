"""Fits the weights of the score's terms on validation events."""

import logging
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from towerline.data import TEST, VALIDATION, EventLog
from towerline.features import Histories
from towerline.questions import FIRST_VISIT, NEXT_EVENT, Question, main_question
from towerline.retrieval.choices import Choices, most_likely_weights
from towerline.retrieval.scoring import Scoring, Terms, popular_weights, scoring_for

if TYPE_CHECKING:
    from towerline.model import Recommender

logger = logging.getLogger(__name__)

FEWEST_USERS, MAX_USERS = 30, 4_000
HEAD = 50
TREND_PRIOR = {"trending": 0.25, "recent": 0.75}


def fit_terms(recommender: "Recommender", log: EventLog) -> Terms:
    """The terms that best explain the validation events, for each kind of query."""
    terms, schema = _fit_main_terms(recommender, log, VALIDATION), log.schema
    if recommender.settings.model.use_terms:
        if schema.clock == "time" and log.seen == "allow" and not log.split.sessions:
            terms = _with_fresh_repeat(terms, _Validation.of(recommender, log, NEXT_EVENT, terms))
        if schema.user_features or schema.context:
            terms = _with_cold_start(terms, _Validation.of(recommender, log, FIRST_VISIT, terms))
    logger.info("score terms: %s", terms.model_dump_json())
    return terms


class _Validation(NamedTuple):
    """Held-out users as the towers see them, in the order of `Choices.of`'s arguments."""

    scoring: Scoring
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    histories: Histories
    wanted: sparse.csr_matrix
    exclude_seen: bool
    within_visit: bool
    left_out: np.ndarray

    @classmethod
    def of(
        cls,
        recommender: "Recommender",
        log: EventLog,
        question: Question,
        terms: Terms,
        of_slice: int = VALIDATION,
    ) -> "_Validation | None":
        from towerline.model.validation import HeldOut

        seed = recommender.settings.seed
        held_out = HeldOut.of(recommender.extractor, log, question, MAX_USERS, seed, of_slice)
        if not len(held_out.queries):
            return None
        item_vectors = recommender.encode_items()
        return cls(
            scoring_for(recommender, terms, held_out.past, item_vectors),
            recommender.encode_users(held_out.queries),
            item_vectors,
            held_out.queries.histories,
            held_out.wanted,
            held_out.exclude_seen,
            question == NEXT_EVENT,
            held_out.surging,
        )


def _fit_main_terms(recommender: "Recommender", log: EventLog, of_slice: int) -> Terms:
    """All weights, on the question that the log mostly poses."""
    from towerline.model.validation import span_of, usual_gap

    gap = usual_gap(recommender.extractor.transform(log, range(of_slice)), log.schema.clock)
    start = Terms(towers=1 / recommender.temperature, span=span_of(log), fresh_gap=gap)
    if not recommender.settings.model.use_terms:
        return start
    if start.span:
        prior = {"personal_only": True, "trend": TREND_PRIOR, "origin": "towers and trend"}
        start = start.model_copy(update=prior)
    question = main_question(log.split.sessions)
    validation = _Validation.of(recommender, log, question, start, of_slice)
    return choose_terms(*validation) if validation else start


def _with_fresh_repeat(terms: Terms, validation: _Validation | None) -> Terms:
    """A repeat term of its own for fresh events. The trend is in the index, and so is shared."""
    if validation is None or len(validation.histories) < FEWEST_USERS:
        return terms
    choices = Choices.of(*validation)
    weights = most_likely_weights(choices, choices.weights_of(terms), 1 + len(choices.trend))
    fitted = choices.terms_from(weights, terms)
    if _clearly_better(choices.quality(fitted), choices.quality(terms)):
        return terms.model_copy(update={"fresh_repeat": fitted.repeat})
    return terms


def _with_cold_start(terms: Terms, validation: _Validation | None) -> Terms:
    """Users with no event get the popular items, unless their features rank better."""
    if validation is None or len(validation.histories) < FEWEST_USERS:
        return terms
    choices = Choices.of(*validation._replace(exclude_seen=True))
    popularity = Terms(towers=0, trend=popular_weights(terms.span))
    if choices.quality(popularity).mean() > choices.quality(terms).mean():
        return terms.model_copy(update={"cold_start": "popularity"})
    return terms


def _clearly_better(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """By more than one standard error, on the same users."""
    lead = ours - theirs
    return lead.mean() > lead.std() / np.sqrt(len(lead))


def refreshed_terms(terms: Terms, evaluated: "Recommender", log: EventLog) -> Terms:
    """For the model that is served: halfway to the terms of the newest span, since habits drift.

    The evaluated towers never learnt that span, so it gives their weight without bias.
    """
    if terms.span is None or terms.origin != "fitted":
        return terms
    newest = _fit_main_terms(evaluated, log, TEST)
    if newest.origin != "fitted":
        return terms

    def halfway(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
        return {name: (weight + second.get(name, 0)) / 2 for name, weight in first.items()}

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
    within_visit: bool = False,
    left_out: np.ndarray | None = None,
) -> Terms:
    """Fit all weights at once, and keep them unless a simpler ranking is clearly better."""
    choices = Choices.of(
        scoring, user_vectors, item_vectors, histories, wanted, exclude_seen, within_visit, left_out
    )
    start = scoring.terms
    popularity = {"towers": 0, "trend": popular_weights(start.span), "personal_only": False}
    simple = [start, start.model_copy(update=popularity | {"origin": "popularity"})]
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
    return rival if _clearly_better(theirs, ours) else best
