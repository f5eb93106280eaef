"""Finds each query's vector, searches, and falls back on popularity where there is none."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.features import Histories
from towerline.retrieval.filters import Filter, Masks
from towerline.retrieval.grid import Grid
from towerline.retrieval.index import Index
from towerline.retrieval.own_items import OwnItems
from towerline.retrieval.parts import Parts
from towerline.retrieval.queries import Query, codes_of
from towerline.retrieval.ranking import NOTHING, Ranking, items_of, keys_of
from towerline.retrieval.towers import Towers, has_values
from towerline.schema import ITEM

# Rows of a batch, their query vectors and their own items.
Encoded = tuple[np.ndarray, np.ndarray, OwnItems]
_COSINE = Grid.spanning(weight=1, largest_trend=0)


class Ranker:
    """Works in codes, with -1 for an unknown user or item."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._towers = parts, Towers(parts)

    def users(
        self,
        users: np.ndarray,
        k: int,
        only: Filter,
        features: pd.DataFrame | None,
        context: pd.DataFrame | None,
        fresh: Histories | None,
    ) -> Ranking:
        schema, allowed = self._parts.manifest.columns, self._masks.of(only)
        novel = np.zeros(len(users), bool)
        if features is not None:
            novel |= has_values(features, schema.user_features) & (users < 0)
        if context is not None:
            novel |= has_values(context, schema.context)
        if novel.any():
            novel &= self._towers.can_rank(users)
        if fresh is not None:
            novel |= fresh.lengths > 0
        encoded = [self._stored(users, ~novel)]
        if novel.any():
            features, context = (None if f is None else f[novel] for f in (features, context))
            rows = np.flatnonzero(novel)
            events = None if fresh is None else fresh.take(rows)
            encoded.append((rows, *self._towers.encode(users[rows], features, context, events)))
        return self._search(len(users), encoded, k, only, allowed)

    def queries(self, queries: Sequence[Query], k: int, only: Filter) -> Ranking:
        allowed = self._masks.of(only)
        users = codes_of(self._parts.user_ids, [query.user for query in queries])
        plain, encoded = np.ones(len(queries), bool), []
        # One at a time, because the tower's rounding depends on the rest of its batch.
        for row, query in enumerate(queries):
            says_more = query.history or query.features or query.context
            if says_more and (result := self._towers.encode_query(users[row], query)):
                encoded.append((np.array([row]), *result))
                plain[row] = False
        return self._search(len(users), [self._stored(users, plain), *encoded], k, only, allowed)

    def neighbours(self, items: np.ndarray, k: int, only: Filter) -> Ranking:
        allowed, index = self._masks.of(only), self._parts.index
        known = np.flatnonzero(items >= 0)
        queries = _COSINE.queries(index.vectors[items[known], :-1], trend=0)
        itself = OwnItems.of_lists(items[known, None]).banned()
        # Exact, since the inverted lists are tuned for users' vectors and not for items'.
        keys = Index(index.flat).search(queries, k, itself, allowed)
        return self._with_fallback(len(items), known, keys, allowed)

    def _stored(self, users: np.ndarray, wanted: np.ndarray) -> Encoded:
        rows = np.flatnonzero(wanted & (users >= 0) & self._parts.personal[users])
        users = users[rows]
        return rows, self._parts.user_vectors[users], self._parts.own_items.take(users)

    def _search(
        self, count: int, encoded: list[Encoded], k: int, only: Filter, allowed: np.ndarray | None
    ) -> Ranking:
        rows, vectors, own = encoded[0]
        if len(encoded) > 1:
            rows = np.concatenate([part[0] for part in encoded])
            vectors = np.concatenate([part[1] for part in encoded])
            own = OwnItems.concat([part[2] for part in encoded])
        if (only.seen or self._parts.manifest.seen) == "exclude":
            own = own.banned()
        keys = self._parts.index.search(vectors, k, own, allowed)
        return self._with_fallback(count, rows, keys, allowed)

    def _with_fallback(
        self, count: int, rows: np.ndarray, found: np.ndarray, allowed: np.ndarray | None
    ) -> Ranking:
        keys, personal = np.full((count, found.shape[1]), NOTHING), np.zeros(count, bool)
        if len(rows) < count:
            popular = self._popular
            if allowed is not None:
                popular = popular[allowed[items_of(popular)]]
            keys[:, : len(popular)] = popular[: keys.shape[1]]
        keys[rows], personal[rows] = found, True
        return Ranking.from_keys(keys, personal)

    @cached_property
    def _popular(self) -> np.ndarray:
        popularity = self._parts.scoring.popularity
        return np.sort(keys_of(np.arange(len(popularity)), popularity))

    @cached_property
    def _masks(self) -> Masks:
        parts, schema = self._parts, self._parts.manifest.columns

        def column(name: str) -> pa.Array:
            return parts.items[ITEM if name == schema.item_id else name].combine_chunks()

        return Masks(parts.item_ids, schema.item, column)
