"""Whether the second stage may be used."""

from pydantic import BaseModel


class RankerCheck(BaseModel, frozen=True):
    """The trees' relative gain over the first stage, for validation users that they never saw."""

    queries: int
    top: float | None = None
    """In NDCG@10. None where the queries were too few to train on."""
    depth: float | None = None
    """In recall@100."""

    @property
    def passed(self) -> bool:
        return self.top is not None and self.depth is not None and self.top > 0 <= self.depth

    @property
    def finding(self) -> str:
        if self.top is None or self.depth is None:
            return f"one stage: {self.queries:,} validation queries are too few for trees"
        figures = f"NDCG@10 {self.top:+.1%} and recall@100 {self.depth:+.1%} on validation events"
        return f"two stages: {figures}" if self.passed else f"one stage: trees gave {figures}"
