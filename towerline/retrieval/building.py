"""Makes a served model from trained towers and the events that it is to know."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.config import Settings
from towerline.config.lists import check_lists
from towerline.data import EventLog
from towerline.data.columns import typed_table
from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.index.index import Index, IndexReport
from towerline.index.item_sets import ItemSets
from towerline.index.tuning import tuned_index
from towerline.ranking.first_stage import Terms, ranker_for
from towerline.ranking.tables import FOR_ITEMS, FOR_TREES
from towerline.retrieval.catalogue import Catalogue, as_table, item_table, new_items
from towerline.retrieval.ids import codes_of, id_index
from towerline.retrieval.query_encoder import EncodedQueries, QueryEncoder
from towerline.retrieval.served import (
    ModelManifest,
    ServedModel,
    item_vectors,
    new_vectors,
    tables_of,
)
from towerline.retrieval.state_reader import has_values
from towerline.retrieval.user_state import UserStates
from towerline.retrieval.user_store import UserStore
from towerline.runtime import RuntimeModel
from towerline.schema import ITEM, USER, Schema


def build(
    model: RuntimeModel, log: EventLog, settings: Settings, terms: Terms, precompute: bool
) -> ServedModel:
    if not settings.ranking.enabled:
        terms = terms.model_copy(update={"trees": {}, "checks": {}})
    schema = _served_schema(model.features.schema, log.schema)
    items = _as_the_model_reads(log.items(), ITEM, schema, log)
    ids, added = _extended(model.features.item_ids, items, ITEM)
    added_items = as_table(added, ITEM, schema.item_features)
    users, has_features = _users(model, log, ids)
    vectors = item_vectors(model, added_items)
    ranker = ranker_for(model, terms, users.histories, vectors)
    columns, listable = _columns(ids, items, schema, log)
    new = new_items(ranker.unsold, users.dislikes)
    catalogue = Catalogue(columns, listable, added_items, schema.rule_columns, new)
    check_lists(settings.lists, catalogue.types)
    grid = ranker.grid
    vectors = grid.items(vectors, ranker.item_bias)

    codes = np.arange(len(users.ids))
    encoder = QueryEncoder(model, users, catalogue.added, ranker, grid, vectors)
    personal = (users.histories.lengths > 0) | has_features & (terms.cold_start == "towers")
    queries = replace(
        encoder.run_tower(UserStates(codes, users.dislikes), codes), personal=personal
    )

    fingerprints = log.profile.fingerprint, model.towers.info.refreshed_on
    manifest = ModelManifest(
        columns=schema,
        seen=log.seen,
        grid=grid,
        tuning=settings.index,
        seed=settings.seed,
        outside_catalogue=int((~catalogue.listable).sum()),
        fingerprints=frozenset(filter(None, fingerprints)),
        lists=settings.lists,
        precomputed=precompute,
    )
    index, report = _index(vectors, queries, catalogue, manifest)
    tables = tables_of(manifest, model, users, catalogue, ranker)
    served = ServedModel(manifest, model, users, queries, catalogue, index, report, ranker, tables)
    return _precomputed(served) if precompute else served


def with_items(served: ServedModel, items: pd.DataFrame) -> ServedModel:
    """The same model, with `items` in its catalogue. Unknown ones get the last codes."""
    schema, old = served.manifest.columns, served.catalogue
    if not schema.item_features:
        raise TowerlineError("new items cannot be added: the schema has no item feature columns")
    listed = np.append(old.listable, False)[codes_of(old.ids, items[ITEM])]
    if listed.all():
        raise TowerlineError(f"no new items: the model already has all {len(items):,} of them")
    items = items[~listed].reset_index(drop=True)
    absent = {name: kind for name, kind in schema.item_columns.items() if name not in items}
    items = items.join(typed_table(items[[ITEM]], absent))
    ids, new_rows = _extended(old.ids, items, ITEM)
    codes, added = codes_of(ids, items[ITEM]), as_table(new_rows, ITEM, schema.item_features)
    rows, listable = np.arange(len(ids)), np.pad(old.listable, (0, len(added)))
    rows[codes], listable[codes] = len(old.ids) + np.arange(len(items)), True
    columns = pa.concat_tables([old.columns, item_table(items, schema)]).take(rows)
    ranker = served.ranker.with_new_items(len(added))
    all_added = pa.concat_tables([old.added, added])
    is_new = np.pad(old.new, (0, len(added)), constant_values=True)
    catalogue = Catalogue(columns, listable, all_added, old.types, is_new)

    manifest = served.manifest.model_copy(
        update={"outside_catalogue": int((~listable).sum()), "precomputed": True}
    )
    new = manifest.grid.items(new_vectors(served.model, added), served.ranker.new_item_bias)
    vectors = np.concatenate([served.index.vectors, new])
    index, report = _index(vectors, served.stored_queries, catalogue, manifest)
    served = replace(
        served,
        manifest=manifest,
        catalogue=catalogue,
        index=index,
        index_report=report,
        ranker=ranker,
        tables=tables_of(manifest, served.model, served.users, catalogue, ranker),
        stored_heads=None,
    )
    return _precomputed(served)


def _precomputed(served: ServedModel) -> ServedModel:
    served.tables.counted(FOR_ITEMS + FOR_TREES * bool(served.ranker.terms.trees), store=True)
    heads = served.heads.precomputed(served.stored_queries) if served.heads else None
    return replace(served, stored_heads=heads)


def _served_schema(trained: Schema, today: Schema) -> Schema:
    """The model's own, with today's attributes."""
    kept = {name: kind for name, kind in today.attributes.items() if name not in trained.item}
    return trained.model_copy(update={"attributes": kept})


def _columns(
    ids: pd.Index, items: pd.DataFrame, schema: Schema, log: EventLog
) -> tuple[pa.Table, np.ndarray]:
    """The catalogue's columns, and which of its items are listable."""
    listable = np.zeros(len(ids), bool)
    listable[codes_of(ids, items[ITEM])] = log.in_catalogue()
    # A row is empty where an older model has an item that today's log lacks.
    rows = codes_of(id_index(items[ITEM]), ids)
    columns = item_table(items, schema).take(pa.array(rows, mask=rows < 0))
    return columns.set_column(0, ITEM, pa.array(ids, pa.large_string())), listable


def _users(model: RuntimeModel, log: EventLog, item_ids: pd.Index) -> tuple[UserStore, np.ndarray]:
    """The store, and whether each of its users has features."""
    schema = model.features.schema
    users = _as_the_model_reads(log.users(), USER, schema, log)
    ids, added = _extended(model.features.user_ids, users, USER)
    has_features = np.zeros(len(ids), bool)
    has_features[codes_of(ids, users[USER])] = has_values(users, schema.user_features)
    disliked = log.dislikes()
    pairs = codes_of(ids, disliked[USER]) << 32 | codes_of(item_ids, disliked[ITEM])
    store = UserStore(
        ids,
        Histories.from_log(log, ids, item_ids),
        ItemSets.of_pairs(np.sort(pairs), len(ids)),
        as_table(added, USER, schema.user_features),
    )
    return store, has_features


def _as_the_model_reads(
    table: pd.DataFrame, key: str, schema: Schema, log: EventLog
) -> pd.DataFrame:
    """An older model reads today's columns by its own schema."""
    if schema.without_metadata() == log.schema.without_metadata():
        return table
    columns = schema.user_features if key == USER else schema.item_columns
    return typed_table(table, columns).assign(**{key: table[key]})


def _index(
    vectors: np.ndarray, queries: EncodedQueries, catalogue: Catalogue, manifest: ModelManifest
) -> tuple[Index, IndexReport]:
    return tuned_index(
        vectors, queries.vectors, queries.seen, manifest.tuning, manifest.seed, catalogue.mask
    )


def _extended(ids: pd.Index, table: pd.DataFrame, key: str) -> tuple[pd.Index, pd.DataFrame]:
    """`ids` followed by the table's other ids, and the rows of those."""
    ids = id_index(ids)
    added = table[codes_of(ids, table[key]) < 0].reset_index(drop=True)
    return id_index(np.concatenate([ids, id_index(added[key])])) if len(added) else ids, added
