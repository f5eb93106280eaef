"""What a system reached, and when."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field, JsonValue


class Point(BaseModel):
    seconds: float
    figures: dict[str, float]

    @property
    def ndcg(self) -> float:
        return self.figures["ndcg@10"]


class Curve(BaseModel):
    points: list[Point] = []
    settings: dict[str, JsonValue] = {}
    ending: Literal["finished", "levelled off", "capped"] = "finished"
    step_seconds: dict[str, float] = {}
    measured_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def add(self, point: Point) -> None:
        self.points.append(point)
        print(f"  {point.seconds:7.1f} s  NDCG@10 {point.ndcg:.4f}", flush=True)

    @property
    def best(self) -> Point:
        return max(self.points, key=lambda point: point.ndcg)

    def has_levelled_off(self) -> bool:
        """Whether the last three points, and the second half of the time, gained under 1%."""
        half_time = self.points[-1].seconds / 2
        earlier = [point.ndcg for point in self.points[:-3] if point.seconds <= half_time]
        return bool(earlier) and self.best.ndcg < 1.01 * max(earlier)
