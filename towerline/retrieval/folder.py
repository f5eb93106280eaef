"""Everything that a Retriever answers from, and its folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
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
from towerline.ranking.item_tables import RelatedTables
from towerline.ranking.pool import Sources, Tables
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
    "related",
)
# How many items are taken to be new rather than dead stock, as a share of those that have sold.
_NEW_SHARE = 0.05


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
    tables: Tables | None = None
    """This and `stored_heads` exist where the terms have trees."""
    stored_heads: StoredHeads | None = None
    stored_related: RelatedTables | None = None

    @cached_property
    def related(self) -> RelatedTables:
        """Counted on first use, where they were not stored."""
        if self.stored_related:
            return self.stored_related
        from towerline.ranking import content, counting

        popularity, chance = self.ranker.popularity, self.chance_of_selling
        clock, span = self.manifest.columns.clock, self.ranker.terms.span
        baskets = counting.count_baskets(self.users.histories, len(popularity), clock, span)
        if self.tables and chance.min() == 1:
            return RelatedTables(baskets, self.tables.lookalikes)
        tfidf = content.tfidf(self.item_features)
        return RelatedTables(baskets, counting.count_lookalikes(tfidf, popularity, chance))

    @cached_property
    def chance_of_selling(self) -> np.ndarray:
        """1 for an item that has sold or was added later; else the chance that it is new."""
        catalogue, unsold = self.catalogue, self.ranker.unsold
        doubtful = unsold & (np.arange(len(unsold)) < len(unsold) - len(catalogue.added))
        expected, listed = _NEW_SHARE * (~unsold).sum(), (doubtful & catalogue.listable).sum()
        return np.where(doubtful, min(expected / max(listed, 1), 1), 1).astype(np.float32)

    @property
    def item_features(self) -> FeatureRows:
        trained, added = self.model.features.items, self.encoder.added_item_features
        return trained if added is None else FeatureRows.concat([trained, added])

    @cached_property
    def encoder(self) -> QueryEncoder:
        parts = self.model, self.users, self.catalogue.added, self.ranker
        return QueryEncoder(*parts, self.manifest.grid, self.index.vectors)

    @cached_property
    def heads(self) -> Heads | None:
        """The second stage."""
        if self.tables is None:
            return None
        index, repeats = self.index, self.manifest.seen == "allow"
        sources = Sources(
            self.ranker, self.tables, index.vectors, index.search, self.catalogue.mask, repeats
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
            all_listable, new = (
                not manifest.outside_catalogue,
                new_items(ranker.unsold, users.dislikes),
            )
            served = cls(
                manifest,
                RuntimeModel(folder / "recommender"),
                users,
                EncodedQueries.load(folder),
                Catalogue.load(folder / "items", all_listable, types, new),
                Index.load(folder / "index", report),
                report,
                ranker,
                Tables.load(folder / "tables") if ranker.terms.trees else None,
                StoredHeads.load(folder / "heads") if ranker.terms.trees else None,
                RelatedTables.load(folder / "related") if (folder / "related").is_dir() else None,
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
        if self.heads:
            self.heads.sources.tables.save(folder / "tables")
            self.heads.stored.save(folder / "heads")
        if self.stored_related:
            self.stored_related.save(folder / "related")
        # Written last, so that a folder with a manifest is whole.
        write_record(folder / MANIFEST, FORMAT, self.manifest.model_dump(mode="json"))
        (folder / _UNFINISHED).unlink()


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
