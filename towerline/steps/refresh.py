"""The step that makes the model that users get."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline.data import EventLog
from towerline.features.extractor import FeatureExtractor
from towerline.nodes import is_chief
from towerline.ranking.first_stage import LinearRanker, Terms
from towerline.ranking.fitting import refreshed_terms
from towerline.retrieval import Retriever
from towerline.retrieval.folder import RECOMMENDER, SCORING
from towerline.runtime import RuntimeModel
from towerline.steps.build_index import describe_index
from towerline.steps.plan import RunPlan
from towerline.steps.training import is_large, ready_to_train, run_on_nodes, training_step


def refresh(*, plan: Path, data: Path, evaluated: Path, serving: Path) -> None:
    """Fine-tune the evaluated model on all events, with the hyperparameters that it has."""
    planned = RunPlan.load(plan)
    with training_step("refresh", planned) as run, TemporaryDirectory() as scratch:
        log, settings, towers = EventLog(data), planned.settings, Path(scratch)
        refit: Callable[[], Terms] = partial(_refit, evaluated, log)
        with ThreadPoolExecutor(1) as background:
            # Training leaves cores idle, so the ranker is fitted meanwhile where memory allows.
            if run.writes and not (is_large(data) or settings.training.time_budget):
                refit = background.submit(refit).result
            start = evaluated / RECOMMENDER
            run_on_nodes(run, refresh_towers, towers, plan=plan, data=data, start=start)
        if not run.writes:
            return
        retriever = Retriever.build(RuntimeModel(towers), log, settings, terms=refit())
        retriever.save(serving)
        run.summary = f"on all events; {describe_index(retriever)}"


def _refit(evaluated: Path, log: EventLog) -> Terms:
    terms = LinearRanker.load(evaluated / SCORING).terms
    return refreshed_terms(terms, RuntimeModel(evaluated / RECOMMENDER), log)


def refresh_towers(*, plan: Path, data: Path, start: Path, into: Path) -> None:
    """The part that every node runs."""
    from towerline.model import Recommender

    planned, log = RunPlan.load(plan), EventLog(data)
    with ready_to_train("refresh", planned) as checkpoint:
        extractor = FeatureExtractor(log.schema, planned.settings.features).fit(log)
        refreshed = Recommender.load(start).refresh(extractor, log, checkpoint)
    if is_chief():
        refreshed.save(into)
