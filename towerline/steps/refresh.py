"""The step that makes the model that users get."""

import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.nodes import is_chief
from towerline.ranking.first_stage import Terms
from towerline.ranking.fitting import refreshed_terms
from towerline.retrieval import Retriever
from towerline.runtime import RuntimeModel
from towerline.steps.build_index import describe_index
from towerline.steps.plan import RunPlan
from towerline.steps.training import ready_to_train, run_on_nodes, training_step

# Training leaves cores idle, so the ranker is fitted meanwhile. On a larger log, the two together
# would raise the run's peak memory.
_MOST_EVENTS_FOR_BOTH = 2_000_000


def refresh(*, plan: Path, data: Path, evaluated: Path, serving: Path) -> None:
    """Fine-tune the evaluated model on all events, with the hyperparameters that it has."""
    planned = RunPlan.load(plan)
    with training_step("refresh", planned) as run, TemporaryDirectory() as scratch:
        log, settings, tested = EventLog(data), planned.settings, Retriever.load(evaluated)
        towers, start = Path(scratch), tested.model.folder
        refit: Callable[[], Terms] = partial(refreshed_terms, tested.terms, tested.model, log)
        del tested
        with ThreadPoolExecutor(1) as background:
            small = log.count() <= _MOST_EVENTS_FOR_BOTH
            if run.writes and small and not settings.training.time_budget:
                refit = background.submit(refit).result
            run_on_nodes(run, refresh_towers, towers, plan=plan, data=data, start=start)
        if not run.writes:
            return
        # Keras's objects refer to each other, so only a collection frees their tables.
        gc.collect()
        retriever = Retriever.build(RuntimeModel(towers), log, settings, terms=refit())
        retriever.save(serving)
        run.summary = f"on all events; {describe_index(retriever)}"


def refresh_towers(*, plan: Path, data: Path, start: Path, into: Path) -> None:
    """The part that every node runs."""
    from towerline.model import Recommender

    planned, log = RunPlan.load(plan), EventLog(data)
    with ready_to_train("refresh", planned) as checkpoint:
        extractor = FeatureExtractor(log.schema, planned.settings.features).fit(log)
        refreshed = Recommender.load(start).refresh(extractor, log, checkpoint)
    if is_chief():
        refreshed.save(into)
