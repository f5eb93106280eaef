"""The three ways a model is trained: from scratch, by a warm start, and the refresh."""

import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from towerline.data import TRAIN, VALIDATION, EventLog
from towerline.features import Histories
from towerline.features.batching.batches import BatchLayout, TrainingBatches
from towerline.features.validation import HeldOutSlice, prediction_horizon
from towerline.model import devices, weights
from towerline.model.hyperparameters import (
    Hyperparameters,
    Statistics,
    choose_hyperparameters,
    keeping_sizes,
)
from towerline.model.training.checkpoint import Checkpoint
from towerline.model.training.loop import Job, Trainer
from towerline.model.two_towers import TwoTowerModel
from towerline.questions import main_question

logger = logging.getLogger(__name__)

VALIDATION_USERS = 2_000
# As shares of the epochs and of the learning rate of training from scratch.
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
    refreshed_on: str | None = None
    """After a refresh, the fingerprint of the log whose held-out events were trained on."""


class Pretrained(NamedTuple):
    model: TwoTowerModel
    record: TrainingRecord


def train(
    model: TwoTowerModel,
    log: EventLog,
    start_from: Pretrained | None,
    checkpoint: Checkpoint | None,
) -> TrainingRecord:
    started, extractor, settings = time.monotonic(), model.extractor, model.settings
    histories = extractor.transform(log, [TRAIN])
    statistics = Statistics.of(histories, len(extractor.item_ids_))
    # In a session the very next event is asked for, and not the visits of the coming days.
    lookahead = None if log.split.sessions else prediction_horizon(log)
    chosen = choose_hyperparameters(statistics, extractor.schema, settings, lookahead)
    if start_from:
        kept = keeping_sizes(chosen, start_from.model.hyperparameters.architecture, settings)
        if _can_warm_start(start_from.model, model, kept):
            chosen = kept
        else:
            logger.info("the earlier model has another schema or size; training from scratch")
            start_from = None
    _prepare(model, chosen, histories, start_from)
    fitted = extractor.user_ids_, extractor.item_ids_, extractor.user_features_
    validation = HeldOutSlice.of(log, *fitted, VALIDATION).ask(
        main_question(log.split.sessions), VALIDATION_USERS, settings.seed
    )
    job = Job(
        batches_for(model, log, [TRAIN]),
        max(1, chosen.epochs * WARM_EPOCHS) if start_from else chosen.epochs,
        settings.training.learning_rate * (WARM_RATE if start_from else 1),
        started,
        settings.training.time_budget,
        validation if len(validation.queries) else None,
        checkpoint,
        _identity(model, log, start_from),
    )
    return _run(model, job, start_from)


def refresh(
    model: TwoTowerModel, log: EventLog, evaluated: Pretrained, checkpoint: Checkpoint | None
) -> TrainingRecord:
    started, training = time.monotonic(), model.settings.training
    _prepare(model, evaluated.model.hyperparameters, model.extractor.transform(log), evaluated)
    epochs = evaluated.record.cold_epochs
    new_share = 1 - log.count([TRAIN]) / log.count()
    long = log.schema.clock != "time" and new_share > MANY_NEW_EVENTS
    job = Job(
        batches_for(model, log, already_trained=[TRAIN]),
        max(1, epochs * (LONG_REFRESH_EPOCHS if long else REFRESH_EPOCHS)),
        training.learning_rate * REFRESH_RATE,
        started,
        training.time_budget and training.time_budget / 2,
        checkpoint=checkpoint,
        identity=_identity(model, log, evaluated),
    )
    record = _run(model, job, evaluated)
    return record.model_copy(update={"refreshed_on": log.profile.fingerprint})


def _can_warm_start(old: TwoTowerModel, new: TwoTowerModel, chosen: Hyperparameters) -> bool:
    sizes = {"dim", "hidden_dims", "attention_layers", "use_ids", "use_user_ids", "use_history"}
    before, now = (
        each.architecture.model_dump(include=sizes) for each in (old.hyperparameters, chosen)
    )
    return (
        before == now
        and old.extractor.schema.without_metadata() == new.extractor.schema.without_metadata()
    )


def _prepare(
    model: TwoTowerModel,
    chosen: Hyperparameters,
    histories: Histories,
    start_from: Pretrained | None,
) -> None:
    shape = chosen.architecture
    with devices.strategy().scope():
        model.build_towers(chosen, histories.lengths >= shape.user_id_events)
    if start_from:
        weights.warm_start(start_from.model, model)
    if ids := model.candidate_tower.ids:
        # On sequences a spectral initialisation gains nothing.
        spectral = not (shape.ordered or start_from)
        weights.initialise_item_ids(ids.rows, histories, model.settings.seed, spectral)
    logger.info(
        "query tower %s, candidate tower %s, %d parameters; %s",
        list(model.query_tower.block.sizes),
        list(model.candidate_tower.block.sizes),
        _parameters(model),
        ", ".join(f"{name} {value}" for name, value in _choices(chosen).items()),
    )


def batches_for(
    model: TwoTowerModel,
    log: EventLog,
    slices: Sequence[int] | None = None,
    already_trained: Sequence[int] | None = None,
) -> TrainingBatches:
    chosen, length = model.hyperparameters, model.hyperparameters.architecture.history_length
    layout = BatchLayout(
        rows=max(1, chosen.batch_size // length // devices.strategy().num_replicas_in_sync),
        length=length,
        negative_count=chosen.negative_count,
        negatives=model.settings.training.negatives,
        horizon=chosen.horizon,
        exclude_seen=log.seen == "exclude",
        latest_events=chosen.latest_events,
        seed=model.settings.seed,
    )
    return model.extractor.make_batches(log, layout, slices, already_trained)


def _identity(model: TwoTowerModel, log: EventLog, start_from: Pretrained | None) -> str:
    parts = (
        log.profile.fingerprint,
        log.split.model_dump_json(),
        log.seen,
        model.extractor.schema.without_metadata().model_dump_json(),
        model.settings.model_dump_json(include={"seed", "features", "model", "training"}),
        devices.strategy().num_replicas_in_sync,
        start_from and start_from.model.temperature,
    )
    return repr(parts)


def _run(model: TwoTowerModel, job: Job, start_from: Pretrained | None) -> TrainingRecord:
    trainer = Trainer(model, job)
    trainer.run()
    return TrainingRecord(
        seconds=trainer.progress.seconds,
        epochs=trainer.epochs,
        cold_epochs=start_from.record.cold_epochs if start_from else trainer.epochs,
        parameters=_parameters(model),
        warm_start=start_from is not None,
        choices={**_choices(model.hyperparameters), "temperature": round(model.temperature, 4)},
        curve=trainer.progress.curve,
    )


def _choices(chosen: Hyperparameters) -> dict[str, Any]:
    return {
        **chosen.architecture.model_dump(mode="json"),
        **chosen.model_dump(exclude={"architecture"}),
    }


def _parameters(model: TwoTowerModel) -> int:
    return sum(weight.shape.num_elements() for weight in model.trainable_weights)
