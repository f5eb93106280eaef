"""A few real lists to read. They are drawn at random, never picked for being good."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from towerline.data import ITEM, TIME
from towerline.data.columns import CATEGORIES, CATEGORY, TEXT, columns_of
from towerline.evaluation.holdout import ROW, Holdout, sample
from towerline.evaluation.results import HEADLINE_K, Item, ItemExample, UserExample
from towerline.retrieval import Retriever

NEIGHBOURS = 5
NAME_LENGTH = 80


class ItemNames:
    """Names items by their shortest text column, or else by their categories."""

    def __init__(self, retriever: Retriever) -> None:
        self._ids, self._table = retriever.item_ids, retriever.items
        kinds = retriever.schema.item_columns
        some = self._table.iloc[:: len(self._table) // 1000 + 1]
        texts = [name for name in columns_of(kinds, TEXT) if some[name].notna().any()]
        # An attribute, which may be a link, names items only where no feature does.
        attributes = retriever.schema.attributes
        texts.sort(key=lambda name: (name in attributes, some[name].str.len().median()))
        self._columns = texts[:1] or columns_of(
            retriever.schema.item_features, CATEGORY, CATEGORIES
        )

    def items(self, ids: Iterable[str], hits: Collection[str] = ()) -> list[Item]:
        return [Item(id=item, name=self._name(item), hit=item in hits) for item in ids]

    def _name(self, item: str) -> str:
        if item not in self._ids:
            return ""
        cells = self._table.iloc[self._ids.get_loc(item)][self._columns]
        name = ", ".join(cells.explode().dropna())
        return name if len(name) <= NAME_LENGTH else name[: NAME_LENGTH - 1] + "…"


def user_examples(
    holdout: Holdout, lists: np.ndarray, names: ItemNames, count: int, seed: int
) -> list[UserExample]:
    """Users' ids are left out, since reports travel further than the data does."""
    examples = []
    for row in sample(np.flatnonzero(holdout.history_lengths), count, seed):
        past = holdout.past[holdout.past[ROW] == row].sort_values(TIME, ascending=False)
        history = holdout.item_ids[past[ITEM].unique()[:HEADLINE_K]]
        listed = holdout.item_ids[[code for code in lists[row, :HEADLINE_K] if code >= 0]]
        taken = holdout.item_ids[holdout.test[ITEM][holdout.test[ROW] == row].unique()]
        hits = listed.intersection(taken)
        examples.append(
            UserExample(
                events=len(past),
                history=names.items(history),
                recommended=names.items(listed, hits),
                taken=names.items(pd.unique(hits.append(taken))[:HEADLINE_K], hits),
                taken_in_all=len(taken),
            )
        )
    return examples


def item_examples(
    holdout: Holdout, retriever: Retriever, names: ItemNames, count: int, seed: int
) -> list[ItemExample]:
    """Head items, which a reader is likely to know, beside their nearest items."""
    head = holdout.item_groups["head"] & holdout.in_catalogue
    ids = holdout.item_ids[sample(np.flatnonzero(head), count, seed)]
    nearest = retriever.neighbours(retriever.item_ids.get_indexer(ids), NEIGHBOURS).items
    return [
        ItemExample(item=item, neighbours=names.items(retriever.item_ids[codes[codes >= 0]]))
        for item, codes in zip(names.items(ids), nearest, strict=True)
    ]
