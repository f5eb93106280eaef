"""Everything that a Retriever answers from, and its folder."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from towerline.config.lists import Lists
from towerline.config.retrieval import IndexSettings
from towerline.errors import TowerlineError
from towerline.formats import read_record, reporting_damage, write_record
from towerline.index.grid import Grid
from towerline.index.index import Index, IndexReport
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.item_tables import ItemTable
from towerline.ranking.pool import Sources, Tables
from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.heads import Heads, StoredHeads
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import Schema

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
    "baskets",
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
    tables: Tables | None = None
    """This and `stored_heads` exist where the terms have trees."""
    stored_heads: StoredHeads | None = None
    stored_baskets: ItemTable | None = None

    @cached_property
    def baskets(self) -> ItemTable:
        """What is taken together. It is counted on first use where it was not stored."""
        if self.stored_baskets:
            return self.stored_baskets
        from towerline.ranking.counting import count_baskets

        clock, span = self.manifest.columns.clock, self.ranker.terms.span
        return count_baskets(self.users.histories, len(self.catalogue.ids), clock, span)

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
            all_listable = not manifest.outside_catalogue
            served = cls(
                manifest,
                RuntimeModel(folder / "recommender"),
                UserStore.load(folder, has_dislikes=bool(manifest.columns.dislike)),
                EncodedQueries.load(folder),
                Catalogue.load(folder / "items", all_listable, types, ranker.unsold),
                Index.load(folder / "index", report),
                report,
                ranker,
                Tables.load(folder / "tables") if ranker.terms.trees else None,
                StoredHeads.load(folder / "heads") if ranker.terms.trees else None,
                ItemTable.load(folder / "baskets") if (folder / "baskets").is_dir() else None,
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
        if self.stored_baskets:
            self.stored_baskets.save(folder / "baskets")
        # Written last, so that a folder with a manifest is whole.
        write_record(folder / MANIFEST, FORMAT, self.manifest.model_dump(mode="json"))
        (folder / _UNFINISHED).unlink()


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
