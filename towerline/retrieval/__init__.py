"""From a request to a list of items. `funnel.py` has the stages."""

from towerline.retrieval.queries import Event, Query, Ranking, Recommendations
from towerline.retrieval.retriever import Retriever
from towerline.retrieval.rules import Filter

__all__ = ["Event", "Filter", "Query", "Ranking", "Recommendations", "Retriever"]
