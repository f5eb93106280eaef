"""The step that makes the model that users get."""

import gc
from pathlib import Path

from towerline.data import EventLog
from towerline.features import FeatureExtractor
from towerline.retrieval import Retriever
from towerline.retrieval.fitting import refreshed_terms
from towerline.steps.build_index import describe_index
from towerline.steps.plan import RunPlan
from towerline.steps.training import training_step


def refresh(*, plan: Path, data: Path, evaluated: Path, serving: Path) -> None:
    """Carry the evaluated model on to all events, keeping what validation chose."""
    planned = RunPlan.load(plan)
    with training_step("refresh", planned) as (run, checkpoint):
        log, settings, tested = EventLog(data), planned.settings, Retriever.load(evaluated)
        extractor = FeatureExtractor(log.schema, settings.features).fit(log)
        recommender = tested.recommender.refresh(extractor, log, checkpoint)
        if not run.writes:
            return
        # Keras's objects refer to each other, so only a collection frees their tables: first the
        # optimizer's, then the evaluated model's.
        gc.collect()
        terms = refreshed_terms(tested.terms, tested.recommender, log)
        del tested
        gc.collect()
        retriever = Retriever.build(recommender, log, settings, terms=terms)
        retriever.save(serving)
        run.summary = f"on all events; {describe_index(retriever)}"
