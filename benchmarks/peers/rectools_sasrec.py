"""RecTools' SASRec with LiGR layers and the items' categories."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.base import ModelBase
from rectools.models.nn.transformers.ligr import LiGRLayers

from benchmarks.peers.job import Job


def build_dataset(job: Job) -> Dataset:
    events = job.events
    interactions = pd.DataFrame(
        {
            "user_id": events["user"],
            "item_id": events["item"],
            "weight": 1.0,
            "datetime": pd.to_datetime(events["time"], unit="s"),
        }
    )
    items, types = job.features("items")
    names = [name for name, kind in types.items() if kind in ("category", "categories")]
    if not names:
        return Dataset.construct(interactions)
    labels = items[names].rename_axis("id").reset_index().melt("id", var_name="feature")
    labels = labels.assign(value=labels["value"].str.split("|")).explode("value")
    return Dataset.construct(interactions, item_features_df=labels, cat_item_features=names)


def build_model(settings: dict[str, Any], callback: Callback) -> SASRecModel:
    """A model that trains until `callback` stops it."""

    def trainer() -> Trainer:
        return Trainer(
            accelerator="cpu",
            max_epochs=-1,
            callbacks=[callback],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    seed_everything(0)
    return SASRecModel(transformer_layers_type=LiGRLayers, get_trainer_func=trainer, **settings)


def recommend(model: ModelBase, dataset: Dataset, job: Job) -> np.ndarray:
    table = model.recommend(
        job.tested_users, dataset, job.list_length, job.exclude_seen, on_unsupported_targets="warn"
    )
    lists = table.pivot(index="user_id", columns="rank", values="item_id")
    return lists.reindex(job.tested_users).fillna(-1).to_numpy(int)


def main(job: Job) -> None:
    class Reporter(Callback):
        def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
            model.is_fitted = True
            trainer.should_stop = not job.end_epoch(lambda: recommend(model, dataset, job))
            module.train()

    dataset = build_dataset(job)
    model = build_model(job.settings, Reporter())
    job.start_clock()
    model.fit(dataset)


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])))
