"""The step that makes the model that users get."""

import gc
from pathlib import Path

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.ranking.fitting import refreshed_terms
from towerline.retrieval import Retriever
from towerline.steps.build_index import describe_index
from towerline.steps.plan import RunPlan
from towerline.steps.training import training_step


def refresh(*, plan: Path, data: Path, evaluated: Path, serving: Path) -> None:
    """Fine-tune the evaluated model on all events, with the hyperparameters that it has."""
    planned = RunPlan.load(plan)
    with training_step("refresh", planned) as (run, checkpoint):
        from towerline.model import Recommender

        log, settings, tested = EventLog(data), planned.settings, Retriever.load(evaluated)
        extractor = FeatureExtractor(log.schema, settings.features).fit(log)
        refreshed = Recommender.load(tested.model.folder).refresh(extractor, log, checkpoint)
        if not run.writes:
            return
        model = refreshed.to_runtime()
        # Keras's objects refer to each other, so only a collection frees their tables.
        del refreshed, extractor
        gc.collect()
        terms = refreshed_terms(tested.terms, tested.model, log)
        del tested
        retriever = Retriever.build(model, log, settings, terms=terms)
        retriever.save(serving)
        run.summary = f"on all events; {describe_index(retriever)}"
