"""From a request to a list of items. `funnel.py` has the stages."""

from towerline.retrieval.answers import Explanation, Recommendations
from towerline.retrieval.options import Options
from towerline.retrieval.queries import Event, Query, Ranking
from towerline.retrieval.retriever import Retriever

__all__ = ["Event", "Explanation", "Options", "Query", "Ranking", "Recommendations", "Retriever"]
