"""RecTools' CandidateRankingModel: four candidate generators, reranked by CatBoost."""

import sys
from datetime import timedelta
from pathlib import Path

from catboost import CatBoostRanker
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from pytorch_lightning import Callback, LightningModule, Trainer
from rectools.model_selection import LastNSplitter, TimeRangeSplitter
from rectools.models import ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel
from rectools.models.ranking import (
    CandidateGenerator,
    CandidateRankingModel,
    CatBoostReranker,
    PerUserNegativeSampler,
)

from benchmarks.peers.job import Job
from benchmarks.peers.rectools_sasrec import build_dataset, build_model, recommend

CANDIDATES, NEGATIVES, SASREC_EPOCHS = 50, 30, 15


class FixedEpochs(Callback):
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = trainer.current_epoch + 1 >= SASREC_EPOCHS


def main(job: Job) -> None:
    days = job.settings["days"]
    als = AlternatingLeastSquares(factors=64, regularization=30, alpha=10, random_state=0)
    models = [
        build_model(job.settings["sasrec"], FixedEpochs()),
        ImplicitALSWrapperModel(als),
        ImplicitItemKNNWrapperModel(CosineRecommender(K=100)),
        PopularModel(period=timedelta(days=days) if days else None),
    ]
    options = {"n_splits": 1, "filter_already_seen": job.exclude_seen}
    model = CandidateRankingModel(
        [CandidateGenerator(each, CANDIDATES, True, True) for each in models],
        TimeRangeSplitter(f"{days}D", **options) if days else LastNSplitter(1, **options),
        CatBoostReranker(CatBoostRanker(300, verbose=False, allow_writing_files=False)),
        PerUserNegativeSampler(NEGATIVES, random_state=0),
    )
    dataset = build_dataset(job)
    job.start_clock()
    model.fit(dataset)
    job.end_epoch(lambda: recommend(model, dataset, job))


if __name__ == "__main__":
    main(Job(Path(sys.argv[1])))
