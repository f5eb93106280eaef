"""What the rules of each named list cost, and a few of its lists to read."""

import numpy as np
from scipy.sparse import csr_array

from towerline.evaluation.asking import HoldoutQueries
from towerline.evaluation.examples import ItemNames
from towerline.evaluation.holdout import sample
from towerline.evaluation.intervals import difference
from towerline.evaluation.results import COVERAGE, HEADLINE, HEADLINE_K, ListFigures
from towerline.metrics import coverage, ranking_metrics
from towerline.retrieval import Options, Retriever

_MOST_USERS, _EXAMPLES = 2_000, 3


def list_figures(
    retriever: Retriever, queries: HoldoutQueries, with_examples: bool, seed: int
) -> dict[str, ListFigures]:
    """`queries` has all test events, those on own items and on items that rules exclude too.

    A list is compared with one that has its `seen` and no other rule, on the events `seen` allows.
    """
    holdout, plain, names = queries.holdout, retriever.with_lists({}), ItemNames(retriever)
    relevant, figures = csr_array(holdout.relevant > 0), {}
    own = csr_array(relevant.multiply(holdout.seen > 0))
    for name in retriever.lists:
        seen = retriever.lists[name].seen or retriever.seen
        wanted = {"allow": relevant, "only": own, "exclude": relevant != own}[seen]
        rows = sample(np.flatnonzero(wanted.sum(axis=1)), _MOST_USERS, seed)
        if not len(rows):
            figures[name] = ListFigures(seen=seen)
            continue
        ruled = queries.lists(retriever, HEADLINE_K, rows, options=Options(list=name, seen=seen))
        free = queries.lists(plain, HEADLINE_K, rows, options=Options(seen=seen))
        ours, theirs = (ranking_metrics(lists, wanted[rows]) for lists in (ruled, free))
        examples = []
        for row in sample(np.arange(len(rows)), _EXAMPLES * with_examples, seed):
            taken = holdout.item_ids[wanted[rows[[row]]].nonzero()[1]]
            examples.append(names.items(holdout.item_ids[ruled[row][ruled[row] >= 0]], taken))
        n_items = int(retriever.in_catalogue.sum())
        figures[name] = ListFigures(
            seen=seen,
            users=len(rows),
            metrics={metric: float(values.mean()) for metric, values in ours.items()}
            | {COVERAGE: coverage(ruled, n_items)},
            without_rules=float(theirs[HEADLINE].mean()),
            price=difference(ours[HEADLINE], theirs[HEADLINE]),
            short=float((ruled[:, -1] < 0).mean()),
            examples=examples,
        )
    return figures
