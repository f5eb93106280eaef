"""Everything that a Retriever answers from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from towerline.config.lists import Lists
from towerline.config.retrieval import IndexSettings
from towerline.features import FeatureRows
from towerline.index.grid import Grid
from towerline.index.index import Index, IndexReport
from towerline.ranking.first_stage import LinearRanker
from towerline.ranking.pool import Sources
from towerline.ranking.tables import FOR_TREES, Tables
from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.heads import Heads, StoredHeads
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import Schema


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
    precomputed: bool = True
    """Otherwise the items' vectors, the tables and the heads are worked out again on use."""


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


def item_vectors(model: RuntimeModel, added: pa.Table) -> np.ndarray:
    """The candidate tower's output for its own items, and then for the added ones."""
    return np.concatenate([model.towers.item_vectors, new_vectors(model, added)])


def new_vectors(model: RuntimeModel, items: pa.Table) -> np.ndarray:
    if not len(items):
        return np.empty((0, model.towers.info.dim), np.float32)
    return model.towers.encode_new_items(model.features.encode("item", items))


def tables_of(
    manifest: ModelManifest,
    model: RuntimeModel,
    users: UserStore,
    catalogue: Catalogue,
    ranker: LinearRanker,
) -> Tables:
    def features() -> FeatureRows:
        return model.features.followed_by("item", added)

    added = catalogue.added
    return Tables(users.histories, ranker, manifest.columns.clock, features, len(added))
