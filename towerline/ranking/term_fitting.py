"""Fits the first stage's weights on validation events."""

import logging

import numpy as np

from towerline.data import TEST, VALIDATION, EventLog
from towerline.features import Histories
from towerline.features.validation import HeldOutSlice, median_gap, prediction_horizon
from towerline.questions import FIRST_VISIT, NEXT_EVENT, Question, main_question
from towerline.ranking.first_stage import Terms, popular_weights, ranker_for
from towerline.ranking.signals import BY_EVENT, BY_OCCASION
from towerline.ranking.softmax import fit_softmax
from towerline.ranking.term_examples import EncodedValidation, TrainingSet
from towerline.runtime import RuntimeModel

logger = logging.getLogger(__name__)

FEWEST_USERS, MAX_USERS = 30, 4_000
HEAD = 50
TREND_PRIOR = {"trending": 0.25, "recent": 0.75}


def fit_weights(model: RuntimeModel, log: EventLog) -> Terms:
    """The weights that best predict the validation events, for each kind of query."""
    schema, use_terms = log.schema, model.settings.model.use_terms
    terms = _fit_main_terms(model, log, VALIDATION)
    if use_terms:
        if schema.clock == "time" and log.seen == "allow" and not log.split.sessions:
            terms = _with_fresh_repeat(terms, _encode(model, log, NEXT_EVENT, terms))
        if schema.user_features or schema.context:
            terms = _with_cold_start(terms, _encode(model, log, FIRST_VISIT, terms))
    logger.info("score terms: %s", terms.model_dump_json())
    return terms


def refreshed_weights(terms: Terms, evaluated: RuntimeModel, log: EventLog) -> Terms:
    """For the model that is served: the mean of `terms` and a fit on the newest span.

    The evaluated towers were not trained on that span, so it gives their weight without bias.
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


def choose_terms(held_out: EncodedValidation) -> Terms:
    """Fit all weights at once, and keep them unless a simpler ranking is clearly better."""
    data, start = TrainingSet.of(held_out), held_out.ranker.terms
    popularity = {"towers": 0, "trend": popular_weights(start.span), "personal_only": False}
    simple = [start, start.model_copy(update=popularity | {"origin": "popularity"})]
    again = {}
    if not held_out.exclude_seen:
        again = {"had": 2.5, "often_had" if start.span else "times_had": 1.0}
        outright = {name: 400 * weight for name, weight in again.items()}
        simple.append(simple[1].model_copy(update={"repeat": outright, "origin": "buy it again"}))

    # The likelihood is dominated by the long tail, so the head of the lists is fitted again.
    overall = fit_softmax(data, data.weights_of(start))
    head = data.head(overall, HEAD)
    at_head = fit_softmax(head, overall) if len(head.labels) else overall
    towards_again = data.weights_of(Terms(towers=0, repeat=again))
    fitted = [
        data.terms_from(weights + share * towards_again, start)
        for weights in (overall, (overall + at_head) / 2, at_head)
        for share in ((0, 0.3, 0.6) if again else (0,))
    ]
    (best, ours), (rival, theirs) = (
        max(((terms, data.quality(terms)) for terms in group), key=lambda pair: pair[1].mean())
        for group in (fitted, simple)
    )
    return rival if _clearly_better(theirs, ours) else best


def _fit_main_terms(model: RuntimeModel, log: EventLog, of_slice: int) -> Terms:
    """All weights, on the log's headline question."""
    features = model.features
    past = Histories.from_log(log, features.user_ids, features.item_ids, range(of_slice))
    gap = median_gap(past, log.schema.clock)
    start = Terms(
        towers=1 / model.towers.info.temperature, span=prediction_horizon(log), fresh_gap=gap
    )
    if not model.settings.model.use_terms:
        return start
    if start.span:
        prior = {"personal_only": True, "trend": TREND_PRIOR, "origin": "towers and trend"}
        start = start.model_copy(update=prior)
    held_out = _encode(model, log, main_question(log.split.sessions), start, of_slice)
    return choose_terms(held_out) if held_out else start


def _encode(
    model: RuntimeModel, log: EventLog, question: Question, terms: Terms, of_slice: int = VALIDATION
) -> EncodedValidation | None:
    features, towers, seed = model.features, model.towers, model.settings.seed
    fitted = features.user_ids, features.item_ids, features.users
    validation = HeldOutSlice.of(log, *fitted, of_slice).ask(question, MAX_USERS, seed)
    if not len(validation.queries):
        return None
    optional = BY_OCCASION if log.schema.clock != "none" else frozenset()
    return EncodedValidation(
        ranker_for(model, terms, validation.past, towers.item_vectors),
        towers.encode_users(validation.queries),
        towers.item_vectors,
        validation.queries.histories,
        validation.relevant,
        validation.exclude_seen,
        optional | BY_EVENT if question == NEXT_EVENT else optional,
        validation.surging,
    )


def _with_fresh_repeat(terms: Terms, held_out: EncodedValidation | None) -> Terms:
    """A repeat term of its own for fresh events. The trend is in the index, and so is shared."""
    if held_out is None or len(held_out.histories) < FEWEST_USERS:
        return terms
    data = TrainingSet.of(held_out)
    fitted = data.terms_from(fit_softmax(data, data.weights_of(terms), 1 + len(data.trend)), terms)
    if _clearly_better(data.quality(fitted), data.quality(terms)):
        return terms.model_copy(update={"fresh_repeat": fitted.repeat})
    return terms


def _with_cold_start(terms: Terms, held_out: EncodedValidation | None) -> Terms:
    """Users with no event get the popular items, unless their features rank better."""
    if held_out is None or len(held_out.histories) < FEWEST_USERS:
        return terms
    data = TrainingSet.of(held_out._replace(exclude_seen=True))
    popularity = Terms(towers=0, trend=popular_weights(terms.span))
    if data.quality(popularity).mean() > data.quality(terms).mean():
        return terms.model_copy(update={"cold_start": "popularity"})
    return terms


def _clearly_better(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """By more than one standard error, paired by user."""
    lead = ours - theirs
    return lead.mean() > lead.std() / np.sqrt(len(lead))
