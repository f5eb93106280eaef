"""What each stage, candidate source and signal adds to the lists."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from towerline.evaluation.results import SourceRecall
from towerline.ranking.trees import Trees

ALL_SOURCES = "all sources"
_SIGNALS_SHOWN = 10


def source_recalls(proposed: Mapping[str, csr_array], wanted: csr_array) -> dict[str, SourceRecall]:
    """All matrices are [users, items]."""
    if not proposed:
        return {}
    wanted = csr_array(wanted != 0)
    times = csr_array(sum(proposed.values(), csr_array(wanted.shape)))
    counts = np.maximum(np.diff(wanted.indptr), 1)

    def recall(candidates: csr_array) -> float:
        return float((candidates.multiply(wanted).sum(axis=1) / counts).mean())

    return {
        name: SourceRecall(
            candidates=each.nnz / len(counts),
            recall=recall(each),
            alone=recall(each if name == ALL_SOURCES else each.multiply(times == 1)),
        )
        for name, each in {**proposed, ALL_SOURCES: times > 0}.items()
        if each.nnz
    }


def main_signals(trees: Trees) -> dict[str, float]:
    return dict(Counter(trees.importance).most_common(_SIGNALS_SHOWN))
