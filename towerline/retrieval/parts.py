"""A model folder. Each part is read when it is first needed."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from towerline.config.retrieval import IndexSettings
from towerline.errors import TowerlineError
from towerline.features import Histories, ragged
from towerline.formats import read_record, write_record
from towerline.retrieval.grid import Grid
from towerline.retrieval.index import Index, IndexReport
from towerline.retrieval.own_items import OwnItems
from towerline.retrieval.queries import id_index
from towerline.retrieval.scoring import Scoring
from towerline.schema import ITEM, USER, Schema

if TYPE_CHECKING:
    from towerline.model import Recommender

FORMAT = 2
MANIFEST = "retriever.json"
_UNFINISHED = "unfinished"  # Lets a retry replace what a failed save left.
_SAVED_AS_FOLDERS = ("index", "own_items", "dislikes", "histories", "scoring")
_FOLDERS = ("users", "items", "recommender", *_SAVED_AS_FOLDERS)


class Manifest(BaseModel, frozen=True):
    stamp: str = ""
    """Tells this model from any other that is later saved to the same folder."""
    columns: Schema
    seen: Literal["exclude", "allow"]
    grid: Grid
    tuning: IndexSettings
    seed: int
    outside_catalogue: int = 0
    """How many of the items no list may hold."""


class Parts:
    """Parts given by name are held in memory; the others come from `folder`.

    Codes are the recommender's, followed by those of the added users and items, which it knows
    by their features alone.
    """

    def __init__(self, manifest: Manifest, folder: Path | None = None, **parts: Any) -> None:
        self.manifest, self.folder = manifest, folder
        vars(self).update(parts)

    def changed(self, **parts: Any) -> "Parts":
        return Parts(**vars(self) | parts)

    @cached_property
    def user_ids(self) -> pd.Index:
        return id_index(self._table("users/ids")[USER])

    @cached_property
    def user_vectors(self) -> np.ndarray:
        return self._user_array("vectors")

    @cached_property
    def personal(self) -> np.ndarray:
        """bool[users]: whether each has events or features."""
        return self._user_array("personal")

    @cached_property
    def added_users(self) -> pa.Table:
        return self._table("users/added")

    @cached_property
    def item_ids(self) -> pd.Index:
        return id_index(self._table("items/columns", [ITEM])[ITEM])

    @cached_property
    def items(self) -> pa.Table:
        """What conditions can test: every column but vectors."""
        return self._table("items/columns")

    @cached_property
    def in_catalogue(self) -> np.ndarray:
        """bool[items]: whether lists may hold each."""
        if not self.manifest.outside_catalogue:
            return np.ones(len(self.item_ids), bool)
        with self._reading("items") as path:
            return ragged.map_arrays(path, ["in_catalogue"])[0]

    @cached_property
    def added_items(self) -> pa.Table:
        return self._table("items/added")

    @cached_property
    def index(self) -> Index:
        with self._reading("index") as path:
            return Index.load(path, self.index_report)

    @cached_property
    def index_report(self) -> IndexReport:
        with self._reading("index/report.json") as path:
            return IndexReport.model_validate_json(path.read_bytes())

    @cached_property
    def own_items(self) -> OwnItems:
        with self._reading("own_items") as path:
            return OwnItems.load(path)

    @cached_property
    def dislikes(self) -> OwnItems:
        """The items that stay out of each user's lists."""
        if not self.manifest.columns.dislike:
            return OwnItems.none(len(self.user_ids))
        with self._reading("dislikes") as path:
            return OwnItems.load(path)

    @cached_property
    def histories(self) -> Histories:
        with self._reading("histories") as path:
            return Histories.load(path)

    @cached_property
    def scoring(self) -> Scoring:
        with self._reading("scoring") as path:
            return Scoring.load(path)

    @cached_property
    def recommender(self) -> "Recommender":
        from towerline.model import Recommender

        with self._reading("recommender") as path:
            return Recommender.load(path)

    @classmethod
    def load(cls, folder: Path) -> "Parts":
        if not (folder / MANIFEST).is_file():
            raise TowerlineError(
                f"{folder}: no model there; give a root with a live version, a version or a model "
                "folder"
            )
        folder = folder.resolve()
        return cls(_read_manifest(folder), folder)

    def save(self, folder: Path) -> None:
        try:
            self._make_room(folder)
            self._write(folder)
        except (OSError, RuntimeError) as error:  # FAISS reports a full disk as the latter.
            raise TowerlineError(f"{folder}: the model could not be saved: {error}") from error

    def _write(self, folder: Path) -> None:
        arrays = {"vectors": self.user_vectors, "personal": self.personal}
        ragged.save_arrays(folder / "users", arrays)
        ragged.save_arrays(folder / "items", {"in_catalogue": self.in_catalogue})
        for name, table in {
            "users/ids": pa.table({USER: pa.array(self.user_ids, pa.large_string())}),
            "users/added": self.added_users,
            "items/columns": self.items,
            "items/added": self.added_items,
        }.items():
            pq.write_table(table, folder / f"{name}.parquet")
        for name in _SAVED_AS_FOLDERS:
            getattr(self, name).save(folder / name)
        (folder / "index/report.json").write_text(self.index_report.model_dump_json(indent=2))
        if self.folder:
            with self._reading("recommender") as path:
                shutil.copytree(path, folder / "recommender")
        else:
            self.recommender.save(folder / "recommender")
        # Written last, so that a folder with a manifest is whole.
        manifest = self.manifest.model_copy(update={"stamp": uuid.uuid4().hex})
        write_record(folder / MANIFEST, FORMAT, manifest.model_dump(mode="json"))
        (folder / _UNFINISHED).unlink()

    def _make_room(self, folder: Path) -> None:
        if folder.resolve() == self.folder:
            raise TowerlineError(f"{folder}: this model is read from there; save it elsewhere")
        folder.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()}
        if names.isdisjoint([MANIFEST, _UNFINISHED]) and not names.isdisjoint(_FOLDERS):
            raise TowerlineError(f"{folder}: holds files that are no model's; save elsewhere")
        (folder / _UNFINISHED).touch()
        (folder / MANIFEST).unlink(missing_ok=True)
        for name in names.intersection(_FOLDERS):
            shutil.rmtree(folder / name)

    def _table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self._reading(f"{name}.parquet") as path, pq.ParquetFile(path) as file:
            return file.read(columns)

    def _user_array(self, name: str) -> np.ndarray:
        with self._reading("users") as path:
            return ragged.map_arrays(path, [name])[0]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        assert self.folder
        if _read_manifest(self.folder).stamp != self.manifest.stamp:
            raise TowerlineError(f"{self.folder}: another model was saved there; load it again")
        with _as_damage(self.folder / name):
            yield self.folder / name


def as_table(frame: pd.DataFrame, key: str, columns: Mapping[str, str]) -> pa.Table:
    """A typed frame in Arrow, with the same types even where a column is empty."""
    text = pa.large_string()
    types = {"number": pa.float64(), "categories": pa.list_(text), "vector": pa.list_(pa.float32())}
    return pa.table(
        {
            name: pa.array(frame[name], types.get(kind, text), from_pandas=True)
            for name, kind in {key: "id", **columns}.items()
        }
    )


def _read_manifest(folder: Path) -> Manifest:
    with _as_damage(folder / MANIFEST):
        return Manifest.model_validate(read_record(folder / MANIFEST, FORMAT))


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, RuntimeError) as error:
        raise TowerlineError(f"{path}: the model is damaged or was moved: {error}") from error
