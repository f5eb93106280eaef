"""What a served model has stored about its users."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from towerline import ragged
from towerline.features import Histories
from towerline.index.item_sets import ItemSets
from towerline.retrieval.catalogue import read_table
from towerline.retrieval.ids import id_index
from towerline.schema import USER


@dataclass(frozen=True)
class UserStore:
    """Codes are the trained model's, followed by those of users who came later."""

    ids: pd.Index
    histories: Histories
    dislikes: ItemSets
    added: pa.Table
    """The feature columns of the users who came later."""

    def has_events(self, codes: np.ndarray) -> np.ndarray:
        starts, stops = ragged.bounds(self.histories.offsets, codes)
        return stops > starts

    def save(self, model_folder: Path) -> None:
        (users := model_folder / "users").mkdir(exist_ok=True)
        pq.write_table(
            pa.table({USER: pa.array(self.ids, pa.large_string())}), users / "ids.parquet"
        )
        pq.write_table(self.added, users / "added.parquet")
        self.histories.save(model_folder / "histories")
        self.dislikes.save(model_folder / "dislikes")

    @classmethod
    def load(cls, model_folder: Path, has_dislikes: bool) -> Self:
        ids = id_index(read_table(model_folder / "users/ids.parquet")[USER])
        return cls(
            ids,
            Histories.load(model_folder / "histories"),
            ItemSets.load(model_folder / "dislikes") if has_dislikes else ItemSets.empty(len(ids)),
            read_table(model_folder / "users/added.parquet"),
        )
