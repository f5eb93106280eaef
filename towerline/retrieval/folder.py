"""Everything that a Retriever answers from, and its folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import pandas as pd
from pydantic import BaseModel

from towerline.config.lists import Lists
from towerline.config.retrieval import IndexSettings
from towerline.errors import TowerlineError
from towerline.features import FeatureRows
from towerline.formats import read_record, reporting_damage, write_record
from towerline.index.grid import Grid
from towerline.index.index import Index, IndexReport
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.pool import Sources
from towerline.ranking.tables import FOR_TREES, Tables
from towerline.retrieval.catalogue import Catalogue, new_items, read_table
from towerline.retrieval.heads import Heads, StoredHeads
from towerline.retrieval.ids import id_index
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import ITEM, Schema

FORMAT = 4
MANIFEST = "retriever.json"
_UNFINISHED = "unfinished"  # Lets a retry replace what a failed save left.
# The first is removed first, by which a reader notices that the folder is being replaced.
_FOLDERS = (
    "recommender",
    "users",
    "items",
    "index",
    "own_items",
    "dislikes",
    "histories",
    "scoring",
    "tables",
    "heads",
)


class ModelManifest(BaseModel, frozen=True):
    columns: Schema
    seen: Literal["exclude", "allow"]
    grid: Grid
    tuning: IndexSettings
    seed: int
    outside_catalogue: int = 0
    """How many of the items no list may hold."""
    fingerprints: frozenset[str] = frozenset()
    """Of the logs whose every event the model has seen, in training or in its histories."""
    lists: Lists = {}


@dataclass(frozen=True)
class ServedModel:
    """When loaded, the users' arrays are memory-mapped, and the towers are read on first use."""

    manifest: ModelManifest
    model: RuntimeModel
    users: UserStore
    stored_queries: EncodedQueries
    catalogue: Catalogue
    index: Index
    index_report: IndexReport
    ranker: LinearRanker
    tables: Tables
    stored_heads: StoredHeads | None = None

    @cached_property
    def encoder(self) -> QueryEncoder:
        parts = self.model, self.users, self.catalogue.added, self.ranker
        return QueryEncoder(*parts, self.manifest.grid, self.index.vectors)

    @cached_property
    def heads(self) -> Heads | None:
        """The second stage."""
        if not self.ranker.terms.trees:
            return None
        index, repeats = self.index, self.manifest.seen == "allow"
        sources = Sources(
            self.ranker,
            self.tables.counted(FOR_TREES),
            index.vectors,
            index.search,
            self.catalogue.mask,
            repeats,
        )
        stored = self.stored_heads or StoredHeads.none(len(self.users.ids))
        return Heads(sources, self.encoder, stored)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            raise TowerlineError(
                f"{folder}: no model there; give a root with a live version, a version or a model "
                "folder"
            )
        folder = folder.resolve()
        with reporting_damage(folder):
            manifest = ModelManifest.model_validate(read_record(folder / MANIFEST, FORMAT))
            report = IndexReport.model_validate_json((folder / "index/report.json").read_bytes())
            ranker, types = LinearRanker.load(folder / "scoring"), manifest.columns.rule_columns
            users = UserStore.load(folder, has_dislikes=bool(manifest.columns.dislike))
            model, new = (
                RuntimeModel(folder / "recommender"),
                new_items(ranker.unsold, users.dislikes),
            )
            catalogue = Catalogue.load(folder / "items", not manifest.outside_catalogue, types, new)
            served = cls(
                manifest,
                model,
                users,
                EncodedQueries.load(folder),
                catalogue,
                Index.load(folder / "index", report),
                report,
                ranker,
                tables_of(manifest, model, users, catalogue, ranker).loaded(folder / "tables"),
                StoredHeads.load(folder / "heads") if (folder / "heads").is_dir() else None,
            )
        served.model.require_unchanged()
        return served

    def save(self, folder: Path) -> None:
        if folder.resolve() / "recommender" == self.model.folder:
            raise TowerlineError(f"{folder}: this model is read from there; save it elsewhere")
        try:
            _make_room(folder)
            self._write(folder)
        except (OSError, RuntimeError) as error:  # FAISS reports a full disk as the latter.
            raise TowerlineError(f"{folder}: the model could not be saved: {error}") from error

    def _write(self, folder: Path) -> None:
        self.model.save(folder / "recommender")
        self.users.save(folder)
        self.stored_queries.save(folder)
        self.catalogue.save(folder / "items")
        self.index.save(folder / "index")
        (folder / "index/report.json").write_text(self.index_report.model_dump_json(indent=2))
        self.ranker.save(folder / "scoring")
        self.tables.save(folder / "tables")
        if self.stored_heads:
            self.stored_heads.save(folder / "heads")
        # Written last, so that a folder with a manifest is whole.
        write_record(folder / MANIFEST, FORMAT, self.manifest.model_dump(mode="json"))
        (folder / _UNFINISHED).unlink()


def tables_of(
    manifest: ModelManifest,
    model: RuntimeModel,
    users: UserStore,
    catalogue: Catalogue,
    ranker: LinearRanker,
) -> Tables:
    def features() -> FeatureRows:
        if not len(added):
            return model.features.items
        encoded = model.features.encoders["item"].transform(added.to_pandas())
        return FeatureRows.concat([model.features.items, encoded])

    added = catalogue.added
    return Tables(users.histories, ranker, manifest.columns.clock, features, len(added))


def read_item_ids(fetch: Callable[[str], Path]) -> tuple[Schema, pd.Index]:
    """A model's schema and items. `fetch` gets each of the two files that this reads."""
    manifest = ModelManifest.model_validate(read_record(fetch(MANIFEST), FORMAT))
    return manifest.columns, id_index(read_table(fetch("items/columns.parquet"))[ITEM])


def _make_room(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()}
    if names.isdisjoint([MANIFEST, _UNFINISHED]) and not names.isdisjoint(_FOLDERS):
        raise TowerlineError(f"{folder}: holds files that are no model's; save elsewhere")
    (folder / _UNFINISHED).touch()
    (folder / MANIFEST).unlink(missing_ok=True)
    for name in _FOLDERS:
        if name in names:
            shutil.rmtree(folder / name)
