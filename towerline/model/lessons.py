"""The three ways a model is trained: from scratch, from an earlier version, and the refresh."""

import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from towerline.data import TRAIN, EventLog
from towerline.features import Histories
from towerline.features.batches import Layout, TrainingBatches
from towerline.features.cooccurrence import neighbourhoods
from towerline.model import devices, weights
from towerline.model.checkpoint import Checkpoint
from towerline.model.plan import Plan, Statistics, make_plan
from towerline.model.training import Job, Trainer
from towerline.model.validation import HeldOut, span_of
from towerline.questions import main_question

if TYPE_CHECKING:
    from towerline.model.recommender import Recommender

logger = logging.getLogger(__name__)

VALIDATION_USERS = 2_000
# Of the epochs and of the learning rate that training from scratch takes.
WARM_EPOCHS, WARM_RATE = 0.15, 0.3
REFRESH_EPOCHS, REFRESH_RATE = 0.4, 0.5
# With timestamps the trend and repeat terms take in the newest events. Without, the towers must.
MANY_NEW_EVENTS, LONG_REFRESH_EPOCHS = 0.1, 0.8


class TrainingRecord(BaseModel):
    seconds: float
    epochs: float
    cold_epochs: float
    """What training from scratch took, or would take."""
    parameters: int
    warm_start: bool
    choices: dict[str, Any]
    curve: list[dict[str, float]]


def learn(
    model: "Recommender",
    log: EventLog,
    start_from: "Recommender | None",
    checkpoint: Checkpoint | None,
) -> TrainingRecord:
    started, extractor, settings = time.monotonic(), model.extractor, model.settings
    histories = extractor.transform(log, [TRAIN])
    statistics = Statistics.of(histories, len(extractor.item_ids_))
    # In a session the very next event is asked for, and not the visits of the coming days.
    lookahead = None if log.split.sessions else span_of(log)
    plan = make_plan(statistics, extractor.schema, settings, lookahead)
    if start_from and not _can_go_on(start_from, model, plan):
        logger.info("the earlier model has another schema or size; training from scratch")
        start_from = None
    _prepare(model, plan, histories, start_from)
    held_out = HeldOut.of(
        extractor, log, main_question(log.split.sessions), VALIDATION_USERS, settings.seed
    )
    job = Job(
        batches_for(model, log, [TRAIN]),
        max(1, plan.epochs * WARM_EPOCHS) if start_from else plan.epochs,
        settings.training.learning_rate * (WARM_RATE if start_from else 1),
        started,
        settings.training.time_budget,
        held_out if len(held_out.queries) else None,
        checkpoint,
        _identity(model, log, start_from),
    )
    return _run(model, job, start_from)


def refresh(
    model: "Recommender", log: EventLog, evaluated: "Recommender", checkpoint: Checkpoint | None
) -> TrainingRecord:
    started, training = time.monotonic(), model.settings.training
    _prepare(model, evaluated.plan, model.extractor.transform(log), evaluated)
    epochs = evaluated.record.cold_epochs if evaluated.record else evaluated.plan.epochs
    new_share = 1 - log.count([TRAIN]) / log.count()
    long = log.schema.clock != "time" and new_share > MANY_NEW_EVENTS
    job = Job(
        batches_for(model, log, learnt=[TRAIN]),
        max(1, epochs * (LONG_REFRESH_EPOCHS if long else REFRESH_EPOCHS)),
        training.learning_rate * REFRESH_RATE,
        started,
        training.time_budget and training.time_budget / 2,
        checkpoint=checkpoint,
        identity=_identity(model, log, evaluated),
    )
    return _run(model, job, evaluated)


def _can_go_on(old: "Recommender", new: "Recommender", plan: Plan) -> bool:
    sizes = {"dim", "hidden_dims", "attention_layers", "use_ids", "use_user_ids", "use_history"}
    before, now = (each.architecture.model_dump(include=sizes) for each in (old.plan, plan))
    return before == now and old.extractor.schema.meaning() == new.extractor.schema.meaning()


def _prepare(
    model: "Recommender", plan: Plan, histories: Histories, start_from: "Recommender | None"
) -> None:
    shape = plan.architecture
    with devices.strategy().scope():
        model.lay_out(plan, histories.lengths >= shape.user_id_events)
    if start_from:
        weights.carry_over(start_from, model)
    if ids := model.candidate_tower.ids:
        spectral = plan.spectral_start and not start_from
        related = neighbourhoods(histories) if spectral and shape.ordered else histories
        weights.seed_item_ids(ids.rows, related, model.settings.seed, spectral)
    logger.info(
        "query tower %s, candidate tower %s, %d parameters; %s",
        list(model.query_tower.block.sizes),
        list(model.candidate_tower.block.sizes),
        _parameters(model),
        ", ".join(f"{name} {value}" for name, value in _choices(plan).items()),
    )


def batches_for(
    model: "Recommender",
    log: EventLog,
    slices: Sequence[int] | None = None,
    learnt: Sequence[int] | None = None,
) -> TrainingBatches:
    plan, length = model.plan, model.plan.architecture.history_length
    layout = Layout(
        rows=max(1, plan.batch_size // length // devices.strategy().num_replicas_in_sync),
        length=length,
        negative_count=plan.negative_count,
        negatives=model.settings.training.negatives,
        horizon=plan.horizon,
        exclude_seen=log.seen == "exclude",
        latest_events=plan.latest_events,
        seed=model.settings.seed,
    )
    return model.extractor.make_batches(log, layout, slices, learnt)


def _identity(model: "Recommender", log: EventLog, start_from: "Recommender | None") -> str:
    parts = (
        log.profile.fingerprint,
        log.split.model_dump_json(),
        log.seen,
        model.extractor.schema.meaning().model_dump_json(),
        model.settings.model_dump_json(include={"seed", "features", "model", "training"}),
        devices.strategy().num_replicas_in_sync,
        start_from and start_from.temperature,
    )
    return repr(parts)


def _run(model: "Recommender", job: Job, start_from: "Recommender | None") -> TrainingRecord:
    trainer = Trainer(model, job)
    trainer.run()
    return TrainingRecord(
        seconds=trainer.progress.seconds,
        epochs=trainer.epochs,
        cold_epochs=start_from.record.cold_epochs
        if start_from and start_from.record
        else trainer.epochs,
        parameters=_parameters(model),
        warm_start=start_from is not None,
        choices={**_choices(model.plan), "temperature": round(model.temperature, 4)},
        curve=trainer.progress.curve,
    )


def _choices(plan: Plan) -> dict[str, Any]:
    return {
        **plan.architecture.model_dump(mode="json"),
        **plan.model_dump(exclude={"architecture"}),
    }


def _parameters(model: "Recommender") -> int:
    return sum(weight.shape.num_elements() for weight in model.trainable_weights)
