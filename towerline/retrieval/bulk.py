"""Lists for many users or items as tables, a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.errors import TowerlineError
from towerline.index.item_sets import ItemSets
from towerline.retrieval.answering import Answerer
from towerline.retrieval.answers import REASONS, Recommendations
from towerline.retrieval.options import Options
from towerline.retrieval.queries import Query, Ranking
from towerline.retrieval.state_reader import checked_values

KEYS = {"user": "user_id", "item": "query_item_id"}
_LIST = {"item_id": pa.string(), "rank": pa.int32(), "score": pa.float32()}
_EXPLANATION = {"reason": pa.string(), "reason_item_id": pa.string()}
_STATUS = {"status": pa.string()}
_RESERVED = {*KEYS.values(), *_LIST, *_EXPLANATION, *_STATUS}
_ROWS_PER_BLOCK, _LISTS_PER_BLOCK = 500_000, 8_192


def share_of(ids: pd.Index, shard: int, shards: int) -> pd.Index:
    if not 0 <= shard < shards:
        raise TowerlineError(f"shard: must be from 0 to {shards - 1}, not {shard}")
    return ids[len(ids) * shard // shards : len(ids) * (shard + 1) // shards]


def user_lists(
    answerer: Answerer,
    users: Sequence[str] | pd.Index,
    k: int,
    options: Options,
    context: Mapping[str, Any] | None = None,
) -> Iterator[pa.Table]:
    """`context`, if given, is every user's."""
    shared = checked_values(context or {}, answerer.schema.context, "context")

    def ranking(block: Any) -> Ranking:
        contexts = pd.DataFrame([shared] * len(block)) if shared else None
        states = answerer.states.of_frames(list(block), None, contexts, None)
        return answerer.ranking(answerer.funnel.for_users(states), k, options)

    return _blocks(answerer, KEYS["user"], users, k, options, ranking)


def item_lists(
    answerer: Answerer,
    question: Literal["similar", "together"],
    items: Sequence[str] | pd.Index,
    k: int,
    options: Options,
) -> Iterator[pa.Table]:
    """For `together`, each item is a basket of its own."""

    def ranking(block: Any) -> Ranking:
        codes, funnel = answerer.item_codes(block), answerer.funnel
        if question == "similar":
            return answerer.ranking(funnel.for_items(codes), k, options)
        return answerer.ranking(funnel.for_baskets(ItemSets.of_lists(codes[:, None])), k, options)

    return _blocks(answerer, KEYS["item"], items, k, options, ranking)


def reranked_lists(
    answerer: Answerer,
    users: Sequence[str] | pd.Index,
    items: Sequence[str],
    options: Options,
    context: Mapping[str, Any] | None = None,
) -> Iterator[pa.Table]:
    query = Query.checked({"context": context or {}}, "query")
    for block in _in_blocks(users, len(items) + options.offset):
        queries = [query.model_copy(update={"user": user}) for user in block]
        lists = answerer.rerank(queries, items, options)
        yield as_rows(answerer, KEYS["user"], block, lists, options, with_status=True)


def as_rows(
    answerer: Answerer,
    key: str,
    ids: Sequence[str | None],
    lists: Sequence[Recommendations],
    options: Options,
    with_status: bool = False,
) -> pa.Table:
    """Lists in the layout of the files. `ids` says whom each is for."""
    rows = []
    for asked, one in zip(ids, lists, strict=True):
        status = dict.fromkeys(one.excluded or (), "excluded")
        status |= dict.fromkeys(one.unknown or (), "unknown")
        for place, item in enumerate(one.items):
            row = {key: asked, "item_id": item, "score": one.scores[place]}
            row |= {"rank": options.offset + place + 1, "status": status.get(item, "listed")}
            if one.explanations and (why := one.explanations[place]):
                row |= {"reason": why.reason, "reason_item_id": why.item}
            rows.append(row)
    extra = (_STATUS if with_status else {}) | (_EXPLANATION if options.explain else {})
    table = pa.Table.from_pylist(rows, pa.schema({key: pa.string()} | _LIST | extra))
    codes = answerer.item_codes(table["item_id"].to_pylist())
    return _with_fields(table, answerer, options, pa.array(codes, mask=codes < 0))


def _blocks(
    answerer: Answerer,
    key: str,
    ids: Sequence[str] | pd.Index,
    k: int,
    options: Options,
    ranking_of: Callable[[Any], Ranking],
) -> Iterator[pa.Table]:
    item_ids = pa.array(answerer.catalogue.ids, pa.string())
    for block in _in_blocks(ids, min(k + options.offset, len(item_ids))):
        ranking = ranking_of(block)
        filled = ranking.items >= 0
        rows, places = np.nonzero(filled)
        columns = {
            key: pa.array(block, pa.string()).take(rows),
            "item_id": item_ids.take(ranking.items[filled]),
            "rank": pa.array(places + options.offset + 1, pa.int32()),
            "score": ranking.scores[filled],
        }
        if ranking.reasons is not None and ranking.causes is not None:
            causes = ranking.causes[filled]
            columns["reason"] = pa.array(REASONS[ranking.reasons[filled]], pa.string())
            columns["reason_item_id"] = item_ids.take(pa.array(causes, mask=causes < 0))
        yield _with_fields(pa.table(columns), answerer, options, ranking.items[filled])


def _in_blocks(ids: Sequence[str] | pd.Index, places: int) -> Iterator[Any]:
    """At least one, which gives an empty file its columns."""
    step = min(_LISTS_PER_BLOCK, _ROWS_PER_BLOCK // max(places, 1) + 1)
    return (ids[start : start + step] for start in range(0, max(len(ids), 1), step))


def _with_fields(table: pa.Table, answerer: Answerer, options: Options, items: Any) -> pa.Table:
    for name, cells in answerer.catalogue.cells(options.fields, items).items():
        table = table.append_column(f"item.{name}" if name in _RESERVED else name, cells)
    return table
