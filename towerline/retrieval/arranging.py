"""Fills a list place by place: pins first, then the best items that the caps leave room for.

Reserved places are the second, the fourth and so on, unless enough such items came before. No
choice depends on the list's length, so its pages join up.
"""

from collections import defaultdict, deque
from itertools import zip_longest

import numpy as np

from towerline.index.keys import ITEM_BITS, NOTHING, items_of, keys_of, scores_of
from towerline.retrieval.eligibility import Eligibility
from towerline.retrieval.queries import Reason
from towerline.retrieval.rules import Rules
from towerline.retrieval.scorer import Scorer
from towerline.retrieval.streams import Stream, as_lists

_RESERVED_EVERY = 2
# Bound the memory of the streams: their Python integers, and their scores of all items.
_PLACES_PER_BLOCK, _SCORES_PER_BLOCK = 50_000, 1 << 24


def arranged(
    scorer: Scorer, eligible: Eligibility, rules: Rules, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keys [queries, k] in the list's order, and the `Reason` of each place that a rule filled."""
    keys, reasons = np.full((len(scorer), k), NOTHING), np.zeros((len(scorer), k), np.int8)
    items = len(scorer.sources.repeats.vectors)
    step = min(_PLACES_PER_BLOCK // k, _SCORES_PER_BLOCK // items) + 1
    for start in range(0, len(scorer), step):
        block, block_eligible = scorer, eligible
        if len(scorer) > step:
            rows = np.arange(start, min(start + step, len(scorer)))
            block, block_eligible = scorer.take(rows), eligible.take(rows)
        for row, filled in enumerate(_Arranger(block, block_eligible, rules).lists(k), start):
            keys[row, : len(filled.keys)] = list(filled.keys.values())
            for place, reason in filled.placed.items():
                reasons[row, place] = reason
    return keys, reasons


class _List:
    """One list as it fills."""

    def __init__(self, rules: Rules) -> None:
        self.keys: dict[int, int] = {}
        """By item, in the list's order."""
        self.placed: dict[int, Reason] = {}
        self.full_groups: set[int] = set()
        self.reserved = [0] * len(rules.reserves)
        self._counts: dict[int, int] = {}
        self._reserves, self._caps = rules.reserves, rules.caps and rules.caps.views

    def add(self, key: int, reason: Reason | None = None) -> bool:
        """Append the item, unless it is there already or would break a cap."""
        if (item := key & ITEM_BITS) in self.keys:
            return False
        if self._caps:
            offsets, groups, limits = self._caps
            own = groups[offsets[item] : offsets[item + 1]]
            if not self.full_groups.isdisjoint(own):
                return False
            for group in own:
                self._counts[group] = count = self._counts.get(group, 0) + 1
                if count == limits[group]:
                    self.full_groups.add(group)
        if self._reserves:
            for number, (mask, _) in enumerate(self._reserves):
                self.reserved[number] += mask.item(item)
        if reason:
            self.placed[len(self.keys)] = reason
        self.keys[item] = key
        return True


class _Arranger:
    def __init__(self, scorer: Scorer, eligible: Eligibility, rules: Rules) -> None:
        self._rules, self._count = rules, len(scorer)
        # One stream for each reserve, and last the one of all items.
        eligibles = [*(eligible.within(mask) for mask, _ in rules.reserves), eligible]
        self._streams = [Stream(scorer, each, rules) for each in eligibles]
        claims = [[(n, nth) for nth in range(size)] for n, (_, size) in enumerate(rules.reserves)]
        self._claims = [claim for turn in zip_longest(*claims) for claim in turn if claim]
        self._pinned = _pinned(scorer, eligible, rules)

    def lists(self, k: int) -> list[_List]:
        """A list whose stream runs out starts again, once a batch has fetched more for it."""
        lists, todo = {}, list(range(self._count))
        while todo:
            waiting: dict[Stream, dict[int, set[int]]] = defaultdict(dict)
            for row in todo:
                lists[row] = filled = _List(self._rules)
                if stream := self._fill(filled, row, k):
                    waiting[stream][row] = filled.full_groups
            for stream, rows in waiting.items():
                stream.extend(rows)
            todo = [row for rows in waiting.values() for row in rows]
        return list(lists.values())

    def _fill(self, filled: _List, row: int, k: int) -> Stream | None:
        """Returns the stream that must fetch more before the list can go on, if there is one."""
        for key in self._pinned[row]:
            if len(filled.keys) < k:
                filled.add(key, Reason.PIN)
        readers = [iter(stream.keys[row]) for stream in self._streams]
        claims = deque(enumerate(self._claims, start=1))
        while claims and len(filled.keys) < k:
            number = -1
            if claims[0][0] * _RESERVED_EVERY <= len(filled.keys) + 1:
                _, (number, nth) = claims.popleft()
                if filled.reserved[number] > nth:
                    continue
            reason = None if number < 0 else Reason.RESERVE
            if not any(filled.add(key, reason) for key in readers[number]):
                if self._streams[number].next_piece[row]:
                    return self._streams[number]
                if number < 0:
                    return None
        for key in readers[-1]:
            if len(filled.keys) == k:
                break
            filled.add(key)
        return (
            self._streams[-1]
            if len(filled.keys) < k and self._streams[-1].next_piece[row]
            else None
        )


def _pinned(scorer: Scorer, eligible: Eligibility, rules: Rules) -> list[list[int]]:
    """For each query, the keys of the pinned items that qualify, in the pins' order."""
    if rules.pins is None:
        return [[]] * len(scorer)
    order = rules.pins.order
    found = scorer.top(len(order), eligible.within(rules.pins.mask))
    if rules.boosts:
        found = keys_of(items_of(found), scores_of(found) + rules.boosts.bonus[items_of(found)])
    return [sorted(keys, key=lambda key: order[key & ITEM_BITS]) for keys in as_lists(found)]
