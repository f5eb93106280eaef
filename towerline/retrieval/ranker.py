"""Finds each query's vector, searches, and falls back on popularity where there is none."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.features import Histories
from towerline.retrieval.filters import Filter, Masks
from towerline.retrieval.fresh import FreshEvents
from towerline.retrieval.grid import Grid
from towerline.retrieval.index import Index
from towerline.retrieval.own_items import OwnItems
from towerline.retrieval.parts import Parts
from towerline.retrieval.queries import Query, requested_codes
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
        return self._search(encoded, self._dislikes(users, fresh), k, only, allowed)

    def queries(self, queries: Sequence[Query], k: int, only: Filter) -> Ranking:
        allowed = self._masks.of(only)
        parts, taken, disliked = self._parts, None, None
        users = requested_codes(parts.user_ids, [query.user for query in queries])
        if any(histories := [query.history for query in queries]):
            fresh = FreshEvents.read(histories, parts.manifest.columns, parts.item_ids)
            taken, disliked = fresh.taken, fresh.disliked
        plain, encoded = np.ones(len(queries), bool), []
        # One at a time, because the tower's rounding depends on the rest of its batch.
        for row, query in enumerate(queries):
            if query.history or query.features or query.context:
                events = None if taken is None else taken.take([row])
                if result := self._towers.encode_query(users[row], query, events):
                    encoded.append((np.array([row]), *result))
                    plain[row] = False
        dislikes = self._dislikes(users, taken, disliked)
        return self._search([self._stored(users, plain), *encoded], dislikes, k, only, allowed)

    def neighbours(self, items: np.ndarray, k: int, only: Filter) -> Ranking:
        allowed, index = self._masks.of(only), self._parts.index
        known = np.flatnonzero(items >= 0)
        queries = _COSINE.queries(index.vectors[items[known], :-1], trend=0)
        itself = OwnItems.of_lists(items[known, None]).banned()
        # Exact, since the inverted lists are tuned for users' vectors and not for items'.
        keys = Index(index.flat).search(queries, k, itself, allowed)
        return self._with_fallback(known, keys, OwnItems.none(len(items)), allowed)

    def _stored(self, users: np.ndarray, wanted: np.ndarray) -> Encoded:
        rows = np.flatnonzero(wanted & (users >= 0) & self._parts.personal[users])
        users = users[rows]
        return rows, self._parts.user_vectors[users], self._parts.own_items.take(users)

    def _dislikes(
        self, users: np.ndarray, taken: Histories | None, disliked: Histories | None = None
    ) -> OwnItems:
        """The stored ones whose item is not among the fresh events, and the fresh ones."""
        if not self._parts.manifest.columns.dislike:
            return OwnItems.none(len(users))
        pairs = self._parts.dislikes.take(users).pairs
        if taken is not None:
            pairs = np.setdiff1d(pairs, taken.pairs)
        if disliked is not None:
            pairs = np.union1d(pairs, disliked.pairs)
        return OwnItems.banning(pairs, len(users))

    def _search(
        self,
        encoded: list[Encoded],
        dislikes: OwnItems,
        k: int,
        only: Filter,
        allowed: np.ndarray | None,
    ) -> Ranking:
        rows, vectors, own = encoded[0]
        if len(encoded) > 1:
            rows = np.concatenate([part[0] for part in encoded])
            vectors = np.concatenate([part[1] for part in encoded])
            own = OwnItems.concat([part[2] for part in encoded])
        if (only.seen or self._parts.manifest.seen) == "exclude":
            own = own.banned()
        if len(dislikes.items):
            own = own.with_banned(dislikes.take(rows))
        keys = self._parts.index.search(vectors, k, own, allowed)
        return self._with_fallback(rows, keys, dislikes, allowed)

    def _with_fallback(
        self, rows: np.ndarray, found: np.ndarray, dislikes: OwnItems, allowed: np.ndarray | None
    ) -> Ranking:
        count, k = len(dislikes.offsets) - 1, found.shape[1]
        keys, personal = np.full((count, k), NOTHING), np.zeros(count, bool)
        if len(rows) < count:
            popular = self._popular
            if allowed is not None:
                popular = popular[allowed[items_of(popular)]]
            keys[:, : len(popular)] = popular[:k]
            for row in np.setdiff1d(dislikes.rows, rows) if len(dislikes.items) else ():
                disliked = dislikes.take(np.array([row])).items
                head = popular[: k + len(disliked)]
                head = head[~np.isin(items_of(head), disliked)][:k]
                keys[row] = np.pad(head, (0, k - len(head)), constant_values=NOTHING)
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

        return Masks(parts.item_ids, schema.item, column, parts.in_catalogue)
