"""Lists for many users or items as tables, a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.errors import TowerlineError
from towerline.retrieval.answers import REASONS, Recommendations
from towerline.retrieval.options import Options
from towerline.retrieval.queries import Query, Ranking
from towerline.retrieval.retriever import Retriever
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
    retriever: Retriever,
    users: Sequence[str] | pd.Index,
    k: int,
    options: Options,
    context: Mapping[str, Any] | None = None,
) -> Iterator[pa.Table]:
    """`context`, if given, is every user's."""
    shared = checked_values(context or {}, retriever.schema.context, "context")

    def ranking(block: Any) -> Ranking:
        contexts = pd.DataFrame([shared] * len(block)) if shared else None
        return retriever.rank(block, k, context=contexts, options=options)

    k = min(k, len(retriever.item_ids))
    return _blocks(retriever, KEYS["user"], users, k, options, ranking)


def item_lists(
    retriever: Retriever,
    question: Literal["similar", "together"],
    items: Sequence[str] | pd.Index,
    k: int,
    options: Options,
) -> Iterator[pa.Table]:
    """For `together`, each item is a basket of its own."""
    ask = retriever.neighbours if question == "similar" else retriever.complements

    def ranking(block: Any) -> Ranking:
        return ask(retriever.item_codes(block), k, options)

    k = min(k, len(retriever.item_ids))
    return _blocks(retriever, KEYS["item"], items, k, options, ranking)


def reranked_lists(
    retriever: Retriever,
    users: Sequence[str] | pd.Index,
    items: Sequence[str],
    options: Options,
    context: Mapping[str, Any] | None = None,
) -> Iterator[pa.Table]:
    query = Query.checked({"context": context or {}}, "query")
    for block in _in_blocks(users, len(items) + options.offset):
        queries = [query.model_copy(update={"user": user}) for user in block]
        lists = retriever.answerer.rerank(queries, items, options)
        yield as_rows(retriever, KEYS["user"], block, lists, options, with_status=True)


def as_rows(
    retriever: Retriever,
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
    codes = retriever.item_codes(table["item_id"].to_pylist())
    return _with_fields(table, retriever, options, pa.array(codes, mask=codes < 0))


def _blocks(
    retriever: Retriever,
    key: str,
    ids: Sequence[str] | pd.Index,
    k: int,
    options: Options,
    ranking_of: Callable[[Any], Ranking],
) -> Iterator[pa.Table]:
    item_ids = pa.array(retriever.item_ids, pa.string())
    for block in _in_blocks(ids, k + options.offset):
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
        yield _with_fields(pa.table(columns), retriever, options, ranking.items[filled])


def _in_blocks(ids: Sequence[str] | pd.Index, places: int) -> Iterator[Any]:
    """At least one, which gives an empty file its columns."""
    step = min(_LISTS_PER_BLOCK, _ROWS_PER_BLOCK // max(places, 1) + 1)
    return (ids[start : start + step] for start in range(0, max(len(ids), 1), step))


def _with_fields(table: pa.Table, retriever: Retriever, options: Options, items: Any) -> pa.Table:
    for name, cells in retriever.catalogue.cells(options.fields, items).items():
        table = table.append_column(f"item.{name}" if name in _RESERVED else name, cells)
    return table
