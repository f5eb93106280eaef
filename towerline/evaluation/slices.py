"""Sliced evaluation: metrics by segment of users and of items."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from towerline.evaluation.holdout import Holdout
from towerline.evaluation.intervals import estimate
from towerline.evaluation.results import HEADLINE, HEADLINE_K, Exposure, Slice
from towerline.metrics import ranking_metrics


def slice_metrics(holdout: Holdout, lists: dict[str, np.ndarray], longest: int) -> list[Slice]:
    """Metrics for each slice that has users: those with at least one test item in it."""
    shown = [HEADLINE, f"recall@{HEADLINE_K}", f"recall@{longest}"]
    slices = []
    for name, definition, relevant in _slices(holdout):
        rows = np.flatnonzero(relevant.sum(axis=1))
        if not len(rows):
            continue
        figures = {}
        for system, listed in lists.items():
            values = ranking_metrics(listed[rows], relevant[rows], (HEADLINE_K, longest))
            figures[system] = {metric: estimate(values[metric]) for metric in shown}
        slices.append(Slice(name=name, definition=definition, users=len(rows), figures=figures))
    return slices


def exposure(holdout: Holdout, items: np.ndarray) -> Exposure:
    """How the given item codes, padding aside, divide into head, tail and cold items."""
    items = items[items >= 0]
    groups = holdout.item_groups.items()
    return Exposure(**{name: mask[items].sum() / max(len(items), 1) for name, mask in groups})


def _slices(holdout: Holdout) -> Iterator[tuple[str, str, csr_array]]:
    relevant, lengths = holdout.relevant, holdout.history_lengths
    median = int(np.median(lengths[lengths > 0])) if lengths.any() else 0
    for name, definition, users in [
        ("cold users", "no earlier event", lengths == 0),
        ("short histories", f"{median:,} or fewer events", (lengths > 0) & (lengths <= median)),
        ("long histories", f"{median + 1:,} or more events", lengths > median),
    ]:
        yield name, definition, csr_array(relevant.multiply(users[:, None]))
    for group, definition in [
        ("head", "the most popular fifth"),
        ("tail", "the other four fifths"),
        ("cold", "no earlier event"),
    ]:
        yield f"{group} items", definition, csr_array(relevant.multiply(holdout.item_groups[group]))
    if not holdout.exclude_seen:
        repeats = relevant.multiply(holdout.seen > 0)
        yield "repeats", "the user had the item before", repeats
        yield "discoveries", "new to the user", relevant - repeats
