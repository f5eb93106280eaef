"""From a trained model to lists of items."""

from towerline.retrieval.filters import Filter
from towerline.retrieval.queries import Event, Query, Recommendations
from towerline.retrieval.ranking import Ranking
from towerline.retrieval.retriever import Retriever

__all__ = ["Event", "Filter", "Query", "Ranking", "Recommendations", "Retriever"]
