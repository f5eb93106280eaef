"""A list's rules as arrays over the catalogue."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towerline import ragged
from towerline.conditions import Condition, normalized
from towerline.config.lists import Boost, ListRules, Lists, Seen, rules_of
from towerline.index.item_sets import ItemSets
from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.ids import requested_codes
from towerline.retrieval.options import Options

# A server is asked for the same few rules again and again.
_CACHED, _CACHED_LARGE = 64, 16


@dataclass(frozen=True)
class Caps:
    """The groups that each item is in, as the rows of a CSR matrix. A group is a column's value."""

    offsets: np.ndarray  # [items + 1]
    groups: np.ndarray  # [entries]
    limits: np.ndarray  # [groups]

    @cached_property
    def views(self) -> tuple[memoryview, memoryview, memoryview]:
        """The three arrays. A memoryview reads single entries several times as fast."""
        return self.offsets.data, self.groups.data, self.limits.data

    def members(self, groups: Iterable[int]) -> np.ndarray:
        return self._members.take(np.fromiter(groups, np.intp)).items

    @cached_property
    def _members(self) -> ItemSets:
        pairs = self.groups.astype(np.int64) << 32 | ragged.row_of_each(self.offsets)
        return ItemSets.of_pairs(np.sort(pairs), len(self.limits))


@dataclass(frozen=True)
class Boosts:
    bonus: np.ndarray
    """float32[items], in log-odds."""

    @cached_property
    def largest(self) -> np.float32:
        return self.bonus.max()


@dataclass(frozen=True)
class Pins:
    mask: np.ndarray
    order: dict[int, int]
    """Each pinned item's place among the pins."""


@dataclass(frozen=True)
class Rules:
    allowed: np.ndarray | None
    """bool[items], or None where every item qualifies."""
    seen: Seen
    boosts: Boosts | None = None
    caps: Caps | None = None
    reserves: tuple[tuple[np.ndarray, int], ...] = ()
    """A mask over the items, and its number of places."""
    pins: Pins | None = None

    @property
    def only_filter(self) -> bool:
        return not (self.boosts or self.caps or self.reserves or self.pins)

    def within(self, mask: np.ndarray) -> Self:
        return replace(self, allowed=mask if self.allowed is None else mask & self.allowed)


class RuleBook:
    """The named lists of one catalogue."""

    def __init__(
        self, catalogue: Catalogue, lists: Lists, seen: Literal["exclude", "allow"]
    ) -> None:
        self._catalogue, self._lists, self._seen = catalogue, lists, seen
        self._matching = functools.lru_cache(_CACHED)(functools.partial(_matching, catalogue))
        self._caps = functools.lru_cache(_CACHED_LARGE)(functools.partial(_caps, catalogue))
        self._compiled: OrderedDict[tuple, Rules] = OrderedDict()
        self._lock = threading.Lock()

    def is_compiled(self, options: Options) -> bool:
        return options.rules_key in self._compiled

    def rules(self, options: Options) -> Rules:
        key = options.rules_key
        if (rules := self._compiled.get(key)) is None:
            options.check(self._catalogue.types)
            rules = self._compile(rules_of(self._lists, options.list), options)
        with self._lock:
            self._compiled[key] = rules
            self._compiled.move_to_end(key)
            if len(self._compiled) > _CACHED:
                self._compiled.popitem(last=False)
        return rules

    def _compile(self, listed: ListRules, given: Options) -> Rules:
        rules, catalogue = listed.plus(given), self._catalogue
        allowed = catalogue.mask
        if rules.where or rules.allow is not None or rules.deny:
            allowed = catalogue.listable & self._meeting(rules.where) & ~self._among(rules.deny)
            if rules.allow is not None:
                allowed &= self._among(rules.allow)
        codes = requested_codes(catalogue.ids, rules.pin)
        pinned = {code: n for n, code in enumerate(dict.fromkeys(codes.tolist())) if code >= 0}
        return Rules(
            allowed,
            rules.seen or self._seen,
            self._boosts(rules.boost) if rules.boost else None,
            self._caps((*rules.max_per.items(),)) if rules.max_per else None,
            tuple((self._meeting(each.where), each.places) for each in rules.reserve),
            Pins(catalogue.among(codes), pinned) if pinned else None,
        )

    def _among(self, ids: Iterable[str]) -> np.ndarray:
        return self._catalogue.among(requested_codes(self._catalogue.ids, ids))

    def _meeting(self, conditions: Iterable[str]) -> np.ndarray:
        everything = np.ones(len(self._catalogue.ids), bool)
        return functools.reduce(np.logical_and, map(self._matching, conditions), everything)

    def _boosts(self, boosts: Iterable[Boost]) -> Boosts:
        bonuses = [self._meeting(each.where) * np.float32(np.log(each.by)) for each in boosts]
        return Boosts(functools.reduce(np.add, bonuses))


def _matching(catalogue: Catalogue, text: str) -> np.ndarray:
    condition = Condition.parse(text)
    is_id = catalogue.types[condition.column] == "id"
    return condition.matches(catalogue.column(condition.column), decimal=".", exact=is_id)


def _caps(catalogue: Catalogue, caps: tuple[tuple[str, int], ...]) -> Caps:
    """Values are compared as conditions compare them. An empty cell is in no group."""
    count, pairs, limits = len(catalogue.ids), [], np.empty(0, np.int64)
    for name, limit in caps:
        cells, items = catalogue.column(name), np.arange(count)
        if pa.types.is_nested(cells.type):
            cells, items = pc.list_flatten(cells), pc.list_parent_indices(cells).to_numpy()
        text = cells.cast(pa.large_string())
        values = (text if catalogue.types[name] == "id" else normalized(text)).dictionary_encode()
        groups = values.indices.fill_null(-1).to_numpy()
        pairs.append((items << 32 | groups + len(limits))[groups >= 0])
        limits = np.append(limits, np.full(len(values.dictionary), min(limit, count)))
    joined = np.unique(np.concatenate(pairs))
    offsets = np.searchsorted(joined, np.arange(count + 1) << 32)
    return Caps(offsets, joined.astype(np.int32), limits)
