"""All lists come from here: for evaluation, Python, the command line, bulk files and HTTP."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, overload

import numpy as np
import pandas as pd
import pyarrow as pa

from towerline.config import Settings
from towerline.config.lists import ListRules, Lists
from towerline.data import EventLog
from towerline.data.columns.scalars import read_id
from towerline.features import Histories
from towerline.index.index import IndexReport
from towerline.index.item_sets import ItemSets
from towerline.ranking.first_stage import LinearRanker, Terms
from towerline.retrieval import bulk, revising
from towerline.retrieval.answering import Answerer
from towerline.retrieval.answers import Recommendations
from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.folder import MANIFEST, load_model, save_model
from towerline.retrieval.options import Options
from towerline.retrieval.queries import Basket, Event, Query, Ranking
from towerline.retrieval.served import ServedModel
from towerline.runtime import RuntimeModel
from towerline.schema import Schema

_PLAIN = Options()


class TrainedModel(Protocol):
    """A `Recommender`, or a `RuntimeModel` of a saved one."""

    @property
    def settings(self) -> Settings: ...

    def to_runtime(self) -> RuntimeModel: ...


class Retriever:
    """A trained model with its index, users and catalogue. No list needs TensorFlow."""

    def __init__(self, served: ServedModel) -> None:
        self._served, self.answerer = served, Answerer(served)

    @classmethod
    def build(
        cls,
        recommender: TrainedModel,
        log: EventLog,
        settings: Settings | None = None,
        *,
        terms: Terms | None = None,
        precompute: bool = True,
    ) -> Retriever:
        """Serve all events of `log`. By default both stages are fitted on its validation events.

        Without `precompute`, lists are the same, and take longer when asked for.
        """
        from towerline.ranking.fitting import fit_terms
        from towerline.retrieval.building import build

        model, settings = recommender.to_runtime(), settings or recommender.settings
        terms = terms or fit_terms(model, log, settings)
        return cls(build(model, log, settings, terms, precompute))

    @classmethod
    def load(cls, folder: Path | str) -> Retriever:
        """Open a model folder, a version's folder or a root, which gives its live version.

        A version's checksums are verified, and it may lie in a bucket. Its items get the columns
        that `towerline models update-items` has changed since its run began.
        """
        if Path(folder, MANIFEST).is_file():
            return cls(load_model(Path(folder)))
        from towerline.registry.resolving import resolve_with_updates

        files, changes = resolve_with_updates(folder)
        return cls(revising.with_changes(load_model(files), changes))

    def save(self, folder: Path | str) -> None:
        """Write one self-contained folder, in place of any model that is there."""
        save_model(self._served, Path(folder))

    @overload
    def recommend(self, query: str | int | Query, k: int = 10, **rules: Any) -> Recommendations: ...
    @overload
    def recommend(
        self, query: Iterable[str | int | Query], k: int = 10, **rules: Any
    ) -> list[Recommendations]: ...
    def recommend(self, query: Any, k: int = 10, **rules: Any) -> Any:
        """The best `k` items for a user id or a `Query`, or a list for each of several.

        Here and in the other questions, the keywords are those of `Options`.
        """
        lists = self.answerer.recommend(_queries(query), k, Options.checked(rules, "recommend"))
        return lists[0] if _is_one(query) else lists

    @overload
    def similar(self, item: str | int, k: int = 10, **rules: Any) -> Recommendations: ...
    @overload
    def similar(
        self, item: Iterable[str | int], k: int = 10, **rules: Any
    ) -> list[Recommendations]: ...
    def similar(self, item: Any, k: int = 10, **rules: Any) -> Any:
        """`k` items to take in place of one item, or of each of several."""
        asked = [item] if _is_one(item) else item
        ids = [Event.checked({"item": one}, "similar").item for one in asked]
        lists = self.answerer.similar(ids, k, Options.checked(rules, "similar"))
        return lists[0] if _is_one(item) else lists

    def together(self, items: Any, k: int = 10, **rules: Any) -> Any:
        """`k` items to go with a basket of item ids, or a list for each of several baskets."""
        given = [items] if _is_one(items) else list(items)
        several = bool(given) and not any(map(_is_one, given))
        asked = given if several else [given]
        baskets = [Basket.checked({"items": each}, "together").items for each in asked]
        lists = self.answerer.together(baskets, k, Options.checked(rules, "together"))
        return lists if several else lists[0]

    def rerank(self, query: Any, items: Iterable[str | int], **rules: Any) -> Any:
        """Every one of `items`, in the order of a user id or a `Query`, or of each of several."""
        given = Basket.checked({"items": items}, "rerank").items
        lists = self.answerer.rerank(_queries(query), given, Options.checked(rules, "rerank"))
        return lists[0] if _is_one(query) else lists

    def to_frame(
        self, users: Iterable[str | int] | None = None, k: int = 10, **rules: Any
    ) -> pd.DataFrame:
        """Lists as rows of `user_id`, `item_id`, `rank` and `score`, by default for all users."""
        ids: Any = self.user_ids
        if users is not None:
            ids = [read_id(user, ids) for user in ([users] if _is_one(users) else users)]
        blocks = bulk.user_lists(self.answerer, ids, k, Options.checked(rules, "to_frame"))
        return pa.concat_tables(blocks).to_pandas()

    def item_codes(self, items: Iterable[str | int]) -> np.ndarray:
        """Positions in `item_ids`, with -1 for unknown items. Ids are read as in files."""
        return self.answerer.item_codes(items)

    def rank(
        self,
        users: Iterable[str | int],
        k: int,
        *,
        context: pd.DataFrame | None = None,
        features: pd.DataFrame | None = None,
        fresh: Histories | None = None,
        options: Options = _PLAIN,
    ) -> Ranking:
        """Lists for many users, as arrays of codes.

        `context`, `features` and `fresh` have a row for each of `users`. `features` count only for
        those whom the model does not know. `fresh` holds fresh events, as item codes.
        """
        states = self.answerer.states.of_frames(list(users), features, context, fresh)
        return self.answerer.ranking(self.answerer.funnel.for_users(states), k, options).page(0, k)

    def neighbours(self, items: Any, k: int, options: Options = _PLAIN) -> Ranking:
        """`similar`, by item codes."""
        asked = self.answerer.funnel.for_items(np.asarray(items, np.int32))
        return self.answerer.ranking(asked, k, options).page(0, k)

    def complements(self, baskets: Any, k: int, options: Options = _PLAIN) -> Ranking:
        """`together`, for rows of distinct item codes. Without rows, each code is a basket."""
        codes = np.asarray(baskets, np.int32)
        sets = ItemSets.of_lists(codes[:, None] if codes.ndim == 1 else codes)
        return self.answerer.ranking(self.answerer.funnel.for_baskets(sets), k, options).page(0, k)

    def first_stage(self) -> Retriever:
        """The same model without its second stage."""
        terms = self.terms.model_copy(update={"trees": {}})
        ranker = replace(self.ranker, terms=terms)
        return Retriever(replace(self._served, ranker=ranker, stored_heads=None))

    def with_items(self, items: Path | str | pd.DataFrame) -> Retriever:
        """A copy whose catalogue also has these items. Those that it has are passed over."""
        from towerline.data import read_items
        from towerline.retrieval.building import with_items

        return Retriever(with_items(self._served, read_items(self.schema, items)))

    def with_updates(self, items: Path | str | pd.DataFrame) -> Retriever:
        """A copy in which known items have the columns of this table. No score changes."""
        return self.with_changes([revising.read_changes(self.schema, self.item_ids, items)])

    def with_changes(self, tables: Iterable[pa.Table]) -> Retriever:
        """`with_updates`, for typed tables such as those that a root keeps."""
        return Retriever(revising.with_changes(self._served, tables))

    def with_lists(self, lists: Mapping[str, ListRules | Mapping[str, Any]]) -> Retriever:
        """A copy with these named lists, written as in the settings, in place of its own."""
        checked = Settings.checked({"lists": lists}, "with_lists").lists
        return Retriever(revising.with_lists(self._served, checked))

    def with_rules_of(self, other: Retriever) -> Retriever:
        """A copy with another model's lists and its items' columns, to compare the two fairly."""
        return Retriever(revising.with_rules_of(self._served, other._served))

    def warm_up(self) -> None:
        """Read every part, compile every list and run the tower, so that no request waits."""
        known = self.user_ids[:1].tolist()  # None, once all users are forgotten.
        for name in self.lists:
            self.recommend([*known, Query()], list=name)
        self.recommend([*known, Query(), Query(history=self.item_ids[:1].tolist())])
        self.answerer.states.warm_up()

    def has_seen_all_of(self, log: EventLog) -> bool:
        """Whether the held-out events of `log` went into its training or its histories."""
        return log.profile.fingerprint in self._served.manifest.fingerprints

    @property
    def schema(self) -> Schema:
        return self._served.manifest.columns

    @property
    def seen(self) -> Literal["exclude", "allow"]:
        """Whether lists may hold the user's own items, unless their rules say otherwise."""
        return self._served.manifest.seen

    @property
    def lists(self) -> Lists:
        """The rules of each named list."""
        return self._served.manifest.lists

    @property
    def catalogue(self) -> Catalogue:
        return self._served.catalogue

    @property
    def user_ids(self) -> pd.Index:
        return self._served.users.ids

    @property
    def item_ids(self) -> pd.Index:
        return self._served.catalogue.ids

    @property
    def in_catalogue(self) -> np.ndarray:
        """For each of `item_ids`, whether lists may hold it. The others are only learnt from."""
        return self._served.catalogue.listable

    @cached_property
    def items(self) -> pd.DataFrame:
        """The items' ids and columns, less vectors, in the order of `item_ids`."""
        return self._served.catalogue.columns.to_pandas()

    @property
    def user_vectors(self) -> np.ndarray:
        """float32[users, d + 1]: the query tower's output times its weight, then a 1."""
        return self._served.stored_queries.vectors

    @property
    def item_vectors(self) -> np.ndarray:
        """float32[items, d + 1]: the candidate tower's output, then the trend term."""
        return self._served.index.vectors

    @property
    def histories(self) -> Histories:
        return self._served.users.histories

    @property
    def ranker(self) -> LinearRanker:
        return self._served.ranker

    @property
    def terms(self) -> Terms:
        return self.ranker.terms

    @property
    def index_report(self) -> IndexReport:
        return self._served.index_report

    @property
    def model(self) -> RuntimeModel:
        """The towers. `Recommender.load(model.folder)` opens them in TensorFlow."""
        return self._served.model


def _queries(asked: Any) -> list[Query]:
    return [
        one if isinstance(one, Query) else Query.checked({"user": one}, "query")
        for one in ([asked] if _is_one(asked) else asked)
    ]


def _is_one(asked: Any) -> bool:
    return isinstance(asked, str | Query) or not isinstance(asked, Iterable)
