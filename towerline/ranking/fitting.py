"""Fits both stages on held-out events."""

import logging

from towerline.config import Settings
from towerline.data import TEST, VALIDATION, EventLog
from towerline.errors import TowerlineError
from towerline.features.validation import HeldOutSlice
from towerline.questions import NEXT_EVENT, NEXT_VISIT, Question
from towerline.ranking.boosting import checked_trees, fit_trees
from towerline.ranking.check import RankerCheck
from towerline.ranking.examples import Examples, Windows
from towerline.ranking.first_stage import Terms
from towerline.ranking.term_fitting import fit_weights, refreshed_weights
from towerline.runtime import RuntimeModel

logger = logging.getLogger(__name__)


def fit_terms(model: RuntimeModel, log: EventLog, settings: Settings) -> Terms:
    """The first stage's weights, then trees for each question on which they beat it."""
    use_terms = model.settings.model.use_terms
    if use_terms and model.towers.info.refreshed_on and log.count([VALIDATION]):
        raise TowerlineError(
            "a refreshed model has been trained on the validation events, so its terms cannot be "
            "fitted on them: pass terms=retriever.terms, of the Retriever before the refresh"
        )
    terms = fit_weights(model, log)
    if not (use_terms and settings.ranking.enabled):
        return terms
    # Only a split by time keeps a user's successive events in one slice.
    fresh: Question = NEXT_EVENT if log.split.method == "time" else NEXT_VISIT
    windows, trees, checks = windows_of(model, terms, log, VALIDATION), {}, {}
    for question in dict.fromkeys([NEXT_VISIT, fresh]):
        found, checks[question] = None, RankerCheck(queries=0)
        if parts := list(windows.examples(question, scored=True)):
            found, checks[question] = checked_trees(Examples.concat(parts), model.settings.seed)
        logger.info("for the %s, %s", question, checks[question].finding)
        if found:
            trees[question] = found
    return terms.model_copy(update={"trees": trees, "checks": checks, "fresh_question": fresh})


def refreshed_terms(terms: Terms, evaluated: RuntimeModel, log: EventLog) -> Terms:
    """For the model that is served: fitted again, with the test slice as one more window.

    The evaluated towers were trained on neither slice. Which questions have trees stays as gated.
    """
    terms = refreshed_weights(terms, evaluated, log)
    if not (terms.trees and log.has_test):
        return terms
    parts: dict[Question, list[Examples]] = {question: [] for question in terms.trees}
    for of_slice in VALIDATION, TEST:
        windows = windows_of(evaluated, terms, log, of_slice)
        for question, examples in parts.items():
            examples += windows.examples(question, scored=False)
        del windows  # Its tables go before the next slice's are counted.
    trees = {
        question: fit_trees(Examples.concat(parts[question]), evaluated.settings.seed) or earlier
        for question, earlier in terms.trees.items()
    }
    return terms.model_copy(update={"trees": trees})


def windows_of(model: RuntimeModel, terms: Terms, log: EventLog, of_slice: int) -> Windows:
    features = model.features
    fitted = features.user_ids, features.item_ids, features.users
    return Windows(model, terms, HeldOutSlice.of(log, *fitted, of_slice))
