"""Lists in the users' own ids, as a request gets them back."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from towerline.retrieval.catalogue import Catalogue
from towerline.retrieval.queries import Ranking, Reason

REASONS = np.array([reason.name.lower() if reason else None for reason in Reason], object)


@dataclass(frozen=True)
class Explanation:
    """What did most to put an item in its place."""

    reason: Literal["item", "trend", "profile", "boost", "reserve", "pin"]
    item: str | None = None
    """For the reason `item`: the query's item without which this one would be lower."""


@dataclass(frozen=True)
class Recommendations:
    """One list, best first. The optional parts are there only where they were asked for."""

    items: list[str]
    scores: list[float | None]
    """Log-odds, up to a constant for each list. None for an item that the model lacks."""
    personal: bool
    """False where nothing is known of the user or items asked about: the list is by popularity."""
    fields: list[dict[str, Any]] | None = None
    """Each item's columns."""
    explanations: list[Explanation | None] | None = None
    """None for an item that is unknown or excluded."""
    excluded: list[str] | None = None
    """Of `rerank`: the items that a list could not hold. They follow those that it could."""
    unknown: list[str] | None = None
    """Of `rerank`: the items that the model lacks. They come last."""

    def as_dict(self) -> dict[str, Any]:
        """As JSON has it."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        if self.explanations:
            parts["explanations"] = [each and vars(each) for each in self.explanations]
        return parts


def named(ranking: Ranking, catalogue: Catalogue, fields: tuple[str, ...]) -> list[Recommendations]:
    ids, filled = catalogue.ids.values, ranking.items >= 0
    lengths = filled.sum(axis=1).tolist()
    items, scores = ids[ranking.items].tolist(), ranking.scores.tolist()
    cells = explanations = None
    if fields:
        cells = pa.table(catalogue.cells(fields, ranking.items[filled])).to_pylist()
    if ranking.causes is not None and ranking.reasons is not None:
        causes = [ids[cause] if cause >= 0 else None for cause in ranking.causes[filled]]
        explained = zip(REASONS[ranking.reasons[filled]], causes, strict=True)
        explanations = [reason and Explanation(reason, cause) for reason, cause in explained]
    lists, start = [], 0
    for row, (length, personal) in enumerate(zip(lengths, ranking.personal.tolist(), strict=True)):
        extras: Any = [
            None if each is None else each[start : start + length] for each in (cells, explanations)
        ]
        lists.append(Recommendations(items[row][:length], scores[row][:length], personal, *extras))
        start += length
    return lists


def with_marks(
    listed: Recommendations, qualifying: int, unknown: list[str], fields: tuple[str, ...]
) -> Recommendations:
    """A page of `rerank`, whose first items qualify, followed by the unknown ones."""
    blank, explained = [None] * len(unknown), listed.explanations
    return Recommendations(
        listed.items + unknown,
        listed.scores + blank,
        listed.personal,
        None if listed.fields is None else listed.fields + [dict.fromkeys(fields) for _ in blank],
        None if explained is None else explained + blank,
        listed.items[qualifying:],
        unknown,
    )
