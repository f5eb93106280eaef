"""The train/validation/test split of a log."""

from typing import Literal

from pydantic import BaseModel

TRAIN, VALIDATION, TEST = 0, 1, 2
Method = Literal["time", "last", "random", "none"]


class Split(BaseModel):
    """How a log was split."""

    method: Method
    days: float | None = None
    """The setting `split.days`."""
    validation_start: int | None = None
    test_start: int | None = None
    """With the method `time`, the first epoch second of each slice."""
    whole_baskets: bool = False
    """With the method `last`, whether events that tie were held out together."""
    sessions: bool = False
    """Whether the users are sessions: new users with a second event outnumber returning ones."""
    sizes: list[int] = [0, 0, 0]
    """The number of training, validation and test events."""

    def comparable_with(self, earlier: Split) -> bool:
        """Whether a model evaluated under `earlier` has seen none of this split's test events."""
        if (self.method, self.whole_baskets) != (earlier.method, earlier.whole_baskets):
            return False
        return (self.test_start or 0) >= (earlier.test_start or 0)
