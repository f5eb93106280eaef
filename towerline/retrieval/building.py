"""Makes a model's parts from a recommender and the events that it is to serve."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.retrieval.grid import Grid
from towerline.retrieval.own_items import OwnItems
from towerline.retrieval.parts import Manifest, Parts, as_table
from towerline.retrieval.queries import codes_of, id_index
from towerline.retrieval.scoring import Terms, scoring_for
from towerline.retrieval.towers import Towers, finite, has_values
from towerline.retrieval.tuning import tuned_index
from towerline.schema import ITEM, USER, Schema

if TYPE_CHECKING:
    from towerline.data import EventLog
    from towerline.model import Recommender


def build_parts(
    recommender: "Recommender", log: "EventLog", settings: Settings, terms: Terms
) -> Parts:
    parts, vectors = _unindexed(recommender, log, settings, terms)
    user_vectors, own = Towers(parts, vectors).encode(np.arange(len(parts.user_ids)))
    return _indexed(parts.changed(user_vectors=user_vectors, own_items=own), vectors)


def _unindexed(
    recommender: "Recommender", log: "EventLog", settings: Settings, terms: Terms
) -> tuple[Parts, np.ndarray]:
    """The other parts, and the vectors to index. The log's tables are freed on return."""
    from towerline.data import typed_table

    extractor = recommender.extractor
    schema: Schema = extractor.schema
    users, items = log.users(), log.items()
    # An older model reads today's columns by its own schema.
    if schema.meaning() != log.schema.meaning():
        users = typed_table(users, schema.user_features).assign(**{USER: users[USER]})
        items = typed_table(items, schema.item_features).assign(**{ITEM: items[ITEM]})
    user_ids, added_users = _extended(extractor.user_ids_, users, USER)
    item_ids, added_items = _extended(extractor.item_ids_, items, ITEM)
    histories = Histories.from_log(log, user_ids, item_ids)
    vectors = finite(recommender.encode_items(), "item")
    if len(added_items):
        vectors = np.concatenate([vectors, _new_vectors(recommender, added_items)])
    scoring = scoring_for(recommender, terms, histories, vectors)
    trend = scoring.item_bias
    grid = Grid.spanning(scoring.tower_weight, max(np.abs(trend).max(), abs(scoring.new_item_bias)))
    personal = histories.lengths > 0
    if terms.cold_start == "towers":
        personal[codes_of(user_ids, users[USER])] |= has_values(users, schema.user_features)

    in_catalogue = np.zeros(len(item_ids), bool)
    in_catalogue[codes_of(item_ids, items[ITEM])] = log.in_catalogue()
    disliked = log.dislikes()
    pairs = codes_of(user_ids, disliked[USER]) << 32 | codes_of(item_ids, disliked[ITEM])
    manifest = Manifest(
        columns=schema, seen=log.seen, grid=grid, tuning=settings.index, seed=settings.seed
    )
    parts = Parts(
        manifest,
        recommender=recommender,
        user_ids=user_ids,
        personal=personal,
        added_users=as_table(added_users, USER, schema.user_features),
        item_ids=item_ids,
        items=_in_code_order(_testable(items, schema), item_ids),
        added_items=as_table(added_items, ITEM, schema.item_features),
        histories=histories,
        dislikes=OwnItems.banning(np.sort(pairs), len(user_ids)),
        scoring=scoring,
    )
    return _with_catalogue(parts, in_catalogue), grid.items(vectors, trend)


def with_items(parts: Parts, items: pd.DataFrame) -> Parts:
    """The same model, with `items` in its catalogue. Unknown ones get the last codes."""
    schema = parts.manifest.columns
    if not schema.item_features:
        raise TowerlineError("new items cannot be added: the schema has no item feature columns")
    listed = np.append(parts.in_catalogue, False)[codes_of(parts.item_ids, items[ITEM])]
    if listed.all():
        raise TowerlineError(f"no new items: the model already has all {len(items):,} of them")
    items = items[~listed]
    item_ids, added = _extended(parts.item_ids, items, ITEM)
    codes, vectors = codes_of(item_ids, items[ITEM]), parts.index.vectors
    if len(added):
        new_vectors = _new_vectors(parts.recommender, added)
        bias = parts.scoring.new_item_bias
        vectors = np.concatenate([vectors, parts.manifest.grid.items(new_vectors, bias)])
    rows, in_catalogue = np.arange(len(item_ids)), np.pad(parts.in_catalogue, (0, len(added)))
    rows[codes], in_catalogue[codes] = len(parts.items) + np.arange(len(items)), True
    larger = parts.changed(
        item_ids=item_ids,
        items=pa.concat_tables([parts.items, _testable(items, schema)]).take(rows),
        added_items=pa.concat_tables(
            [parts.added_items, as_table(added, ITEM, schema.item_features)]
        ),
        scoring=parts.scoring.with_new_items(len(added)),
    )
    return _indexed(_with_catalogue(larger, in_catalogue), vectors)


def _with_catalogue(parts: Parts, in_catalogue: np.ndarray) -> Parts:
    outside = {"outside_catalogue": int((~in_catalogue).sum())}
    manifest = parts.manifest.model_copy(update=outside)
    return parts.changed(manifest=manifest, in_catalogue=in_catalogue)


def _indexed(parts: Parts, vectors: np.ndarray) -> Parts:
    manifest = parts.manifest
    own = parts.own_items.banned() if manifest.seen == "exclude" else parts.own_items
    allowed = parts.in_catalogue if manifest.outside_catalogue else None
    index, report = tuned_index(
        vectors, parts.user_vectors, own, manifest.tuning, manifest.seed, allowed
    )
    return parts.changed(index=index, index_report=report)


def _new_vectors(recommender: "Recommender", items: pd.DataFrame) -> np.ndarray:
    features = recommender.extractor.encode_item_features(items)
    return finite(recommender.encode_items(features), "item")


def _extended(ids: pd.Index, table: pd.DataFrame, key: str) -> tuple[pd.Index, pd.DataFrame]:
    """`ids` followed by the table's other ids, and the rows of those."""
    ids = id_index(ids)
    added = table[codes_of(ids, table[key]) < 0].reset_index(drop=True)
    return id_index(np.concatenate([ids, id_index(added[key])])) if len(added) else ids, added


def _testable(items: pd.DataFrame, schema: Schema) -> pa.Table:
    columns = {name: kind for name, kind in schema.item_features.items() if kind != "vector"}
    return as_table(items, ITEM, columns)


def _in_code_order(items: pa.Table, ids: pd.Index) -> pa.Table:
    """A row for each id. It is empty where an older model has an item that today's log lacks."""
    rows = codes_of(id_index(items[ITEM]), ids)
    items = items.take(pa.array(rows, mask=rows < 0))
    return items.set_column(0, ITEM, pa.array(ids, pa.large_string()))
