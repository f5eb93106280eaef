"""The four questions, for queries and options that are already checked."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from towerline import ragged
from towerline.config.lists import usable_type
from towerline.errors import TowerlineError
from towerline.index.item_sets import ItemSets
from towerline.retrieval.answers import Recommendations, named, with_marks
from towerline.retrieval.explaining import Explainer, check_explainable
from towerline.retrieval.funnel import Asked, Funnel
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.options import Options
from towerline.retrieval.queries import Query, Ranking, Reason
from towerline.retrieval.rules import RuleBook, Rules
from towerline.retrieval.served import ServedModel
from towerline.retrieval.state_reader import StateReader


class Answerer:
    def __init__(self, served: ServedModel) -> None:
        manifest, self.catalogue = served.manifest, served.catalogue
        self.schema, self.funnel = manifest.columns, Funnel(served)
        self.states = StateReader(
            manifest.columns, served.users, served.catalogue.ids, served.model
        )
        self.rule_book = RuleBook(served.catalogue, manifest.lists, manifest.seen)
        self._explainer = Explainer(served, self.funnel)

    def recommend(
        self, queries: Sequence[Query], k: int, options: Options
    ) -> list[Recommendations]:
        return self._named(self._for_queries(queries), k, options)

    def similar(self, items: Sequence[str], k: int, options: Options) -> list[Recommendations]:
        return self._named(self.funnel.for_items(self.item_codes(items)), k, options)

    def together(
        self, baskets: Sequence[Sequence[str]], k: int, options: Options
    ) -> list[Recommendations]:
        codes = self.item_codes([item for basket in baskets for item in basket])
        rows = ragged.row_of_each(ragged.offsets_of([len(basket) for basket in baskets]))
        known = ItemSets.of_pairs(np.unique((rows << 32 | codes)[codes >= 0]), len(baskets))
        return self._named(self.funnel.for_baskets(known), k, options)

    def rerank(
        self, queries: Sequence[Query], items: Sequence[str], options: Options
    ) -> list[Recommendations]:
        codes, offset = self.item_codes(items), options.offset
        unknown = list(dict.fromkeys(i for i, code in zip(items, codes, strict=True) if code < 0))
        given = self.catalogue.among(codes)
        known = int(given.sum())
        rules, asked = self.rules(options, known).within(given), self._for_queries(queries)
        ranking, qualifying = asked.reranked(rules, given)
        if options.explain:
            excluded = np.arange(ranking.items.shape[1]) >= qualifying[:, None]
            listed = replace(ranking, items=np.where(excluded, -1, ranking.items))
            ranking = replace(self._explainer.explained(listed, asked, rules), items=ranking.items)
            assert ranking.reasons is not None
            ranking.reasons[excluded] = Reason.NONE
        page = ranking.page(offset, max(known - offset, 1))
        unknown = unknown[max(offset - known, 0) :]
        return [
            with_marks(listed, max(count - offset, 0), unknown, options.fields)
            for listed, count in zip(
                named(page, self.catalogue, options.fields), qualifying.tolist(), strict=True
            )
        ]

    def ranking(self, asked: Asked, k: int, options: Options) -> Ranking:
        """One page of each list. It has no more places than the catalogue has items."""
        if not isinstance(k, numbers.Integral) or k < 1:
            raise TowerlineError(f"k: must be a whole number of at least 1, not {k!r}")
        count, offset = len(self.catalogue.ids), options.offset
        rules = self.rules(options, places := min(offset + k, count))
        page = asked.lists(rules, places).page(offset, min(k, count))
        if options.explain:
            return self._explainer.explained(page, asked, rules)
        return page if page.reasons is None else replace(page, reasons=None)

    def rules(self, options: Options, places: int) -> Rules:
        """Also refuses the options that do not fit the catalogue, or a list of this length."""
        for name in options.fields:
            usable_type(name, self.catalogue.types, "fields")
        if options.explain:
            check_explainable(places)
        return self.rule_book.rules(options)

    def _for_queries(self, queries: Sequence[Query]) -> Asked:
        return self.funnel.for_users(self.states.of_queries(queries), one_by_one=True)

    def item_codes(self, items: Iterable[str | int]) -> np.ndarray:
        return requested_codes(self.catalogue.ids, items)

    def _named(self, asked: Asked, k: int, options: Options) -> list[Recommendations]:
        return named(self.ranking(asked, k, options), self.catalogue, options.fields)
