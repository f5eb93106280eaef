"""The bodies of requests and responses, and their limits."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from towerline.retrieval import Filter, Query, Recommendations
from towerline.retrieval.queries import Id
from towerline.strict import StrictModel

MOST_BYTES = 1_500_000  # Vertex AI's own limit.
MOST_K = 10_000
MOST_INSTANCES = 1_000
MOST_ITEMS_PER_RESPONSE = 100_000
MOST_CONDITIONS = 32


class Parameters(Filter):
    """How long lists are, and which items qualify."""

    k: int = Field(default=10, ge=1, le=MOST_K)

    @model_validator(mode="after")
    def _few_conditions(self) -> Self:
        if len(self.where) > MOST_CONDITIONS:
            raise ValueError(f"where: at most {MOST_CONDITIONS} conditions")
        return self


class RecommendRequest(Query, Parameters):
    """Whom a list is for, and what it may hold."""


class SimilarRequest(Parameters):
    """The item whose neighbours are wanted."""

    item: Id


class Instance(Query):
    """A query, or else the item whose neighbours are wanted."""

    item: Id | None = None

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if self.item is not None and (self.user or self.history or self.features or self.context):
            raise ValueError("'item' asks for similar items, and takes no other key")
        return self


def _as_instance(value: Any) -> Any:
    return value if isinstance(value, dict) else {"user": value}


class PredictRequest(StrictModel):
    """The format of Vertex AI and of KServe's v1 protocol. An instance may be a bare user id."""

    instances: list[
        Annotated[Instance, BeforeValidator(_as_instance, json_schema_input_type=Instance | str)]
    ] = Field(min_length=1, max_length=MOST_INSTANCES, fail_fast=True)
    parameters: Parameters | None = None

    @model_validator(mode="after")
    def _bounded_response(self) -> Self:
        if self.parameters and self.parameters.k * len(self.instances) > MOST_ITEMS_PER_RESPONSE:
            raise ValueError(f"instances: their number times k exceeds {MOST_ITEMS_PER_RESPONSE:,}")
        return self


class PredictResponse(BaseModel):
    predictions: list[Recommendations]


class Failure(BaseModel):
    error: str
    """Starts with the field at fault, where there is one."""
