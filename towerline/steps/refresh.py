"""The step that makes the model that users get."""

import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.ranking.first_stage import Terms
from towerline.ranking.fitting import refreshed_terms
from towerline.retrieval import Retriever
from towerline.steps.build_index import describe_index
from towerline.steps.plan import RunPlan
from towerline.steps.training import training_step

# Training leaves cores idle, so the ranker is fitted meanwhile. On a larger log, the two together
# would raise the run's peak memory.
_MOST_EVENTS_FOR_BOTH = 2_000_000


def refresh(*, plan: Path, data: Path, evaluated: Path, serving: Path) -> None:
    """Fine-tune the evaluated model on all events, with the hyperparameters that it has."""
    planned = RunPlan.load(plan)
    with training_step("refresh", planned) as (run, checkpoint):
        from towerline.model import Recommender

        log, settings, tested = EventLog(data), planned.settings, Retriever.load(evaluated)
        extractor = FeatureExtractor(log.schema, settings.features).fit(log)
        recommender = Recommender.load(tested.model.folder)
        if not run.writes:
            recommender.refresh(extractor, log, checkpoint)
            return
        refit: Callable[[], Terms] = partial(refreshed_terms, tested.terms, tested.model, log)
        with ThreadPoolExecutor(1) as background:
            if log.count() <= _MOST_EVENTS_FOR_BOTH and not settings.training.time_budget:
                refit = background.submit(refit).result
            model = recommender.refresh(extractor, log, checkpoint).to_runtime()
        # Keras's objects refer to each other, so only a collection frees their tables.
        del recommender, extractor, tested
        gc.collect()
        terms = refit()
        retriever = Retriever.build(model, log, settings, terms=terms)
        retriever.save(serving)
        run.summary = f"on all events; {describe_index(retriever)}"
