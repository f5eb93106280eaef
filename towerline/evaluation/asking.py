"""Asks a retriever about the holdout's users, and answers in the holdout's item codes."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from towerline.data import EventLog
from towerline.evaluation.holdout import Holdout
from towerline.features import Histories
from towerline.index.item_sets import ItemSets
from towerline.retrieval import Options, Retriever


class HoldoutQueries:
    def __init__(self, holdout: Holdout, log: EventLog) -> None:
        self.holdout = holdout
        self._options = Options(seen="exclude" if holdout.exclude_seen else "allow")
        self._features = None
        if log.schema.user_features:
            self._features = log.users().iloc[log.user_ids.get_indexer(holdout.user_ids)]

    def lists(
        self,
        retriever: Retriever,
        k: int,
        rows: np.ndarray | None = None,
        context: pd.DataFrame | None = None,
        options: Options | None = None,
    ) -> np.ndarray:
        holdout = self.holdout
        rows = np.arange(len(holdout.user_ids)) if rows is None else rows
        features = None if self._features is None else self._features.iloc[rows]
        ranking = retriever.rank(
            holdout.user_ids[rows],
            k,
            context=context,
            features=features,
            fresh=self._fresh(retriever, rows),
            options=options or self._options,
        )
        return np.append(holdout.item_ids.get_indexer(retriever.item_ids), -1)[ranking.items]

    def under_rules(self, retriever: Retriever, lists: np.ndarray) -> np.ndarray:
        """A baseline's lists, arranged by the default rules as the model's are."""
        rules, holdout = retriever.answerer.rule_book.rules(self._options), self.holdout
        if rules.only_filter:
            return lists
        codes = np.append(retriever.item_ids.get_indexer(holdout.item_ids), -1)
        rows, items = holdout.excluded.nonzero()
        pairs = np.sort((rows.astype(np.int64) << 32 | codes[items])[codes[items] >= 0])
        asked = retriever.answerer.funnel.for_lists(
            codes[lists], ItemSets.of_pairs(pairs, len(lists))
        )
        arranged = asked.lists(rules, lists.shape[1]).items
        return np.append(holdout.item_ids.get_indexer(retriever.item_ids), -1)[arranged]

    def proposals(self, retriever: Retriever, rows: np.ndarray) -> dict[str, csr_array]:
        """[rows, items] for each candidate source."""
        holdout = self.holdout
        users, fresh = holdout.user_ids[rows].tolist(), self._fresh(retriever, rows)
        answerer = retriever.answerer
        proposed = answerer.funnel.proposals(answerer.states.of_frames(users, None, None, fresh))
        codes, matrices = holdout.item_ids.get_indexer(retriever.item_ids), {}
        for name, each in proposed.items():
            known = codes[each.items] >= 0
            entries = np.ones(known.sum()), (each.rows[known], codes[each.items[known]])
            matrices[name] = csr_array(entries, (len(rows), len(holdout.item_ids)))
        return matrices

    def _fresh(self, retriever: Retriever, rows: np.ndarray) -> Histories:
        fresh = self.holdout.fresh.take(rows)
        codes = retriever.item_ids.get_indexer(self.holdout.item_ids)[fresh.items].astype(np.int32)
        return replace(fresh, items=codes).where(codes >= 0)
