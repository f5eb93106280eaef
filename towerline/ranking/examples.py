"""The trees' training data: held-out queries' candidates, from earlier events alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from towerline import ragged
from towerline.features.validation import HeldOutSlice, ValidationSet
from towerline.index.exact import search_exactly
from towerline.index.item_sets import ItemSets
from towerline.questions import NEXT_EVENT, Question
from towerline.ranking.first_stage import Terms, ranker_for
from towerline.ranking.pool import HISTORY, Pool, Sources
from towerline.ranking.pool_signals import RANK, signals_of
from towerline.ranking.signals import Signals
from towerline.ranking.tables import FOR_TREES, Tables
from towerline.runtime import RuntimeModel
from towerline.threads import chunks, map_in_threads

MAX_QUERIES, FEW_QUERIES, MOST_WINDOWS = 16_000, 4_000, 3
# Negatives past the top of the first stage's list are sampled, with the logQ correction.
TOP_NEGATIVES, SAMPLED_SHARE = 10, 0.08
FOLDS, MOST_CHECKED = 4, 8_000


@dataclass(frozen=True)
class Examples:
    """Only queries with a positive among their candidates: no order matters for the others."""

    offsets: np.ndarray  # [queries + 1]
    users: np.ndarray  # [queries]
    wanted: np.ndarray  # [queries], how many items, among the candidates or not
    signals: Signals  # each [candidates]
    labels: np.ndarray  # bool[candidates]
    sampled: np.ndarray  # bool[candidates], those to train on
    whole: np.ndarray  # bool[queries], those that have all their candidates, to be scored on

    def __len__(self) -> int:
        return len(self.users)

    @property
    def rows(self) -> np.ndarray:
        return ragged.row_of_each(self.offsets)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        return cls(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            joined("users"),
            joined("wanted"),
            {name: np.concatenate([p.signals[name] for p in parts]) for name in parts[0].signals},
            joined("labels"),
            joined("sampled"),
            joined("whole"),
        )

    def where(self, kept: np.ndarray) -> Self:
        """The candidates of a mask, less the queries that are left without a positive."""
        rows = self.rows
        asked = np.bincount(rows[kept & self.labels], minlength=len(self)) > 0
        kept = np.flatnonzero(kept & asked[rows])
        return type(self)(
            ragged.offsets_of(np.bincount(rows[kept], minlength=len(self))[asked]),
            self.users[asked],
            self.wanted[asked],
            {name: values.take(kept) for name, values in self.signals.items()},
            self.labels[kept],
            self.sampled[kept],
            self.whole[asked],
        )


class Windows:
    """Asks about one held-out slice, from several moments in it where its users are few."""

    def __init__(self, model: RuntimeModel, terms: Terms, held_out: HeldOutSlice) -> None:
        self._model, self._terms, self.held_out = model, terms, held_out
        self._sources: dict[int, Sources] = {}

    def examples(self, question: Question, scored: bool) -> Iterator[Examples]:
        """If they are to be `scored`, queries stay whole: all, or one fold where they are many."""
        seed, count = self._model.settings.seed, 0
        for window in self.held_out.windows(question, MOST_WINDOWS):
            asked = window.ask(question, MAX_QUERIES - count, seed)
            if len(asked.queries):
                vectors = self._model.towers.encode_users(asked.queries)
                whole = scored & ((asked.users % FOLDS == 0) | (len(vectors) <= MOST_CHECKED))
                sources = self._sources_for(asked)
                of_rows = partial(_examples, sources, asked, vectors, question, whole)
                yield from map_in_threads(of_rows, chunks(len(vectors)))
            if (count := count + len(asked.queries)) >= FEW_QUERIES:
                return

    def _sources_for(self, asked: ValidationSet) -> Sources:
        model, past, events = self._model, asked.past, len(asked.past.items)
        if events not in self._sources:
            ranker = ranker_for(model, self._terms, past, model.towers.item_vectors)
            tables = Tables(past, ranker, model.towers.info.clock, lambda: model.features.items)
            vectors = ranker.grid.items(model.towers.item_vectors, ranker.item_bias)
            listable = self.held_out.listable & ~asked.surging
            self._sources[events] = Sources(
                ranker,
                tables.counted(FOR_TREES),
                vectors,
                partial(search_exactly, vectors),
                None if listable.all() else listable,
                not asked.exclude_seen,
            )
        return self._sources[events]


def _examples(
    sources: Sources,
    asked: ValidationSet,
    vectors: np.ndarray,
    question: Question,
    whole: np.ndarray,
    rows: np.ndarray,
) -> Examples:
    first_stage, histories, vectors = sources.first_stage, asked.queries.histories, vectors[rows]
    is_fresh = np.full(len(rows), question == NEXT_EVENT)
    seen = first_stage.seen_items(
        histories.take(rows), vectors, sources.item_vectors[:, :-1], is_fresh
    )
    pool = Pool(sources, first_stage.grid.queries(vectors), seen, histories.take(rows, HISTORY))
    candidates, relevant = pool.candidates, asked.relevant[rows]
    wanted = ItemSets(relevant.indptr, relevant.indices)
    labels = wanted.find(candidates.rows, candidates.items) >= 0
    # Signals are computed only for the queries that will be kept.
    kept = (np.bincount(candidates.rows, labels, len(rows)) > 0)[candidates.rows]
    pool.candidates = candidates = ItemSets.of_pairs(candidates.pairs[kept], len(rows))
    users, labels, signals = asked.users[rows], labels[kept], signals_of(pool)
    drawn = np.random.default_rng(rows[0]).random(len(labels))
    sampled, whole = drawn < chance_of_sampling(labels, signals), whole[rows]
    examples = Examples(candidates.offsets, users, wanted.lengths, signals, labels, sampled, whole)
    return examples.where(sampled | whole[candidates.rows])


def chance_of_sampling(labels: np.ndarray, signals: Signals) -> np.ndarray:
    return np.where(labels | (signals[RANK] < TOP_NEGATIVES), 1, SAMPLED_SHARE)
