"""The figure that early stopping follows."""

import faiss
import numpy as np

from towerline.features.validation import ValidationSet
from towerline.metrics import ranking_metrics, without
from towerline.model.two_towers import TwoTowerModel

K = 10
# Finding the top K unseen items of heavy users exactly would slow the search for everyone.
SEARCH_DEPTH = 256


def validation_ndcg(model: TwoTowerModel, validation: ValidationSet) -> np.ndarray:
    """Each validation user's NDCG@10 over the whole catalogue, by the towers alone."""
    items, histories = model.encode_items(), validation.queries.histories
    seen = min(histories.lengths.max(), SEARCH_DEPTH) if validation.exclude_seen else 0
    depth = int(min(K + seen, len(items)))
    users = model.encode_users(validation.queries)
    _, lists = faiss.knn(users, items, depth, faiss.METRIC_INNER_PRODUCT)
    if validation.exclude_seen:
        lists = without(lists, histories.matrix(len(items)))
    return ranking_metrics(lists[:, :K], validation.relevant, ks=(K,))[f"ndcg@{K}"]
