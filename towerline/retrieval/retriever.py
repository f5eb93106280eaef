"""All lists come from here: for evaluation, Python, the command line, bulk files and HTTP."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, overload

import numpy as np
import pandas as pd

from towerline.config import Settings
from towerline.data import EventLog
from towerline.errors import TowerlineError
from towerline.features import Histories
from towerline.index.index import IndexReport
from towerline.index.item_sets import ItemSets
from towerline.ranking.first_stage import LinearRanker, Terms
from towerline.retrieval.folder import MANIFEST, ServedModel
from towerline.retrieval.funnel import Funnel
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.queries import Event, Query, Ranking, Recommendations
from towerline.retrieval.rules import Filter, Seen
from towerline.retrieval.user_state import StateReader
from towerline.runtime import RuntimeModel
from towerline.schema import Schema

_EVERYTHING = Filter()


class TrainedModel(Protocol):
    """A `Recommender`, or a `RuntimeModel` of a saved one."""

    @property
    def settings(self) -> Settings: ...

    def to_runtime(self) -> RuntimeModel: ...


class Retriever:
    """A trained model with its index, users and catalogue. No list needs TensorFlow."""

    def __init__(self, served: ServedModel) -> None:
        self._served, self._funnel = served, Funnel(served)
        self._states = StateReader(self.schema, served.users, self.item_ids, served.model)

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

        Without `precompute`, known users' lists are the same, and take longer when asked for.
        """
        from towerline.ranking.fitting import fit_terms
        from towerline.retrieval.building import build

        model, settings = recommender.to_runtime(), settings or recommender.settings
        terms = terms or fit_terms(model, log, settings)
        return cls(build(model, log, settings, terms, precompute))

    @classmethod
    def load(cls, folder: Path | str) -> Retriever:
        """Open a model folder, a version's folder or a root, which gives its live version.

        A version's checksums are verified, and it may lie in a bucket.
        """
        if not Path(folder, MANIFEST).is_file():
            from towerline.registry import resolve_model

            folder = resolve_model(folder)
        return cls(ServedModel.load(Path(folder)))

    def save(self, folder: Path | str) -> None:
        """Write one self-contained folder, in place of any model that is there."""
        self._served.save(Path(folder))

    @overload
    def recommend(self, query: str | int | Query, k: int = 10, **only: Any) -> Recommendations: ...
    @overload
    def recommend(
        self, query: Iterable[str | int | Query], k: int = 10, **only: Any
    ) -> list[Recommendations]: ...
    def recommend(self, query: Any, k: int = 10, **only: Any) -> Any:
        """The best `k` items for a user id or a `Query`, or a list for each of several.

        The keywords are those of `Filter`: `where`, `allow`, `deny` and `seen`.
        """
        asked = [query] if _is_one(query) else query
        queries = [
            one if isinstance(one, Query) else Query.checked({"user": one}, "query")
            for one in asked
        ]
        lists = self.answer(queries, k, Filter.checked(only, "filter"))
        return lists[0] if _is_one(query) else lists

    def answer(self, queries: Sequence[Query], k: int, only: Filter) -> list[Recommendations]:
        """`recommend`, for queries and a filter that are already checked."""
        k, states = self._clipped(k), self._states.of_queries(queries)
        return self._named(self._funnel.recommend(states, k, only, one_by_one=True))

    @overload
    def similar(self, item: str | int, k: int = 10, **only: Any) -> Recommendations: ...
    @overload
    def similar(
        self, item: Iterable[str | int], k: int = 10, **only: Any
    ) -> list[Recommendations]: ...
    def similar(self, item: Any, k: int = 10, **only: Any) -> Any:
        """The `k` items nearest to one item, or to each of several. Scores are cosines."""
        asked = [item] if _is_one(item) else item
        ids = [Event.checked({"item": one}, "similar").item for one in asked]
        lists = self.answer_similar(ids, k, Filter.checked(only, "filter"))
        return lists[0] if _is_one(item) else lists

    def item_codes(self, items: Iterable[str | int]) -> np.ndarray:
        """Positions in `item_ids`, with -1 for unknown items. Ids are read as in files."""
        return requested_codes(self.item_ids, items)

    def answer_similar(self, items: Sequence[str], k: int, only: Filter) -> list[Recommendations]:
        """`similar`, for ids and a filter that are already checked."""
        return self._named(self.neighbours(self.item_codes(items), self._clipped(k), only))

    def rank(
        self,
        users: Iterable[str | int],
        k: int,
        *,
        context: pd.DataFrame | None = None,
        features: pd.DataFrame | None = None,
        fresh: Histories | None = None,
        only: Filter = _EVERYTHING,
    ) -> Ranking:
        """Lists for many users, as arrays of codes.

        `context`, `features` and `fresh` have a row for each of `users`. `features` count only for
        those whom the model does not know. `fresh` holds fresh events, as item codes.
        """
        states = self._states.of_frames(list(users), features, context, fresh)
        return self._funnel.recommend(states, self._clipped(k), only, one_by_one=False).padded(k)

    def proposals(
        self, users: Iterable[str | int], fresh: Histories | None = None
    ) -> dict[str, ItemSets]:
        """The item codes that each candidate source proposes. Empty for a model of one stage."""
        return self._funnel.proposals(self._states.of_frames(list(users), None, None, fresh))

    def first_stage(self) -> Retriever:
        """The same model without its second stage."""
        terms = self.terms.model_copy(update={"trees": {}})
        ranker = replace(self.ranker, terms=terms)
        return Retriever(replace(self._served, ranker=ranker, tables=None, stored_heads=None))

    def neighbours(self, items: Any, k: int, only: Filter = _EVERYTHING) -> Ranking:
        """`similar`, by item codes."""
        return self._funnel.similar(np.asarray(items, int), self._clipped(k), only).padded(k)

    def with_items(self, items: Path | str | pd.DataFrame) -> Retriever:
        """A copy whose catalogue also has these items. Those that it has are passed over."""
        from towerline.data import read_items
        from towerline.retrieval.building import with_items

        return Retriever(with_items(self._served, read_items(self.schema, items)))

    def warm_up(self) -> None:
        """Read every part and run the query tower, so that no request waits for either."""
        self.recommend([self.user_ids[0], Query(), Query(history=self.item_ids[:1].tolist())])
        self._states.warm_up()

    def has_seen_all_of(self, log: EventLog) -> bool:
        """Whether the held-out events of `log` went into its training or its histories."""
        return log.profile.fingerprint in self._served.manifest.fingerprints

    @property
    def schema(self) -> Schema:
        return self._served.manifest.columns

    @property
    def seen(self) -> Seen:
        """Whether lists may hold the user's own items, unless a filter says otherwise."""
        return self._served.manifest.seen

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

    def _clipped(self, k: int) -> int:
        if not isinstance(k, numbers.Integral) or k < 1:
            raise TowerlineError(f"k: must be a whole number of at least 1, not {k!r}")
        return min(k, len(self.item_ids))

    def _named(self, ranking: Ranking) -> list[Recommendations]:
        ids = self.item_ids.values[ranking.items].tolist()
        lengths = (ranking.items >= 0).sum(axis=1).tolist()
        rows = zip(ids, ranking.scores.tolist(), lengths, ranking.personal.tolist(), strict=True)
        return [
            Recommendations(items[:length], scores[:length], personal)
            for items, scores, length, personal in rows
        ]


def _is_one(asked: Any) -> bool:
    return isinstance(asked, str | Query) or not isinstance(asked, Iterable)
