"""The bodies of requests and responses, and their limits."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from towerline.retrieval import Options, Query, Recommendations
from towerline.retrieval.explaining import MOST_EXPLAINED
from towerline.retrieval.queries import Basket, GivenItems, Id
from towerline.strict import StrictModel

MOST_BYTES = 1_500_000  # Vertex AI's own limit.
MOST_K = 10_000
MOST_INSTANCES = 1_000
MOST_ITEMS_PER_RESPONSE = 100_000
MOST_CONDITIONS = 32


class Rules(Options):
    @model_validator(mode="after")
    def _few_conditions(self) -> Self:
        if len(self.where) > MOST_CONDITIONS:
            raise ValueError(f"where: at most {MOST_CONDITIONS} conditions")
        return self


class Parameters(Rules):
    """How long lists are, and their rules."""

    k: int = Field(default=10, ge=1, le=MOST_K)


class RecommendRequest(Query, Parameters):
    """Whom a list is for, and what it may hold."""


class SimilarRequest(Parameters):
    """The item for which substitutes are wanted."""

    item: Id


class TogetherRequest(Basket, Parameters):
    """The basket for which complements are wanted."""


class RerankRequest(Query, Basket, Rules):
    """The items, and in whose order to put them."""


class Instance(Query):
    """A query; `item` for `similar`; `items` for `together`; or a query and `items` to rerank."""

    item: Id | None = None
    items: GivenItems | None = None

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        others = self.user or self.history or self.features or self.context or self.items
        if self.item is not None and others:
            raise ValueError("'item' asks for similar items, and takes no other key")
        return self

    @property
    def question(self) -> Literal["recommend", "similar", "together", "rerank"]:
        if self.item is not None:
            return "similar"
        if self.items is None:
            return "recommend"
        return "together" if self.model_fields_set.isdisjoint(Query.model_fields) else "rerank"


def _as_instance(value: Any) -> Any:
    return value if isinstance(value, dict) else {"user": value}


class PredictRequest(StrictModel):
    """The format of Vertex AI and of KServe's v1 protocol. An instance may be a bare user id."""

    instances: list[
        Annotated[Instance, BeforeValidator(_as_instance, json_schema_input_type=Instance | str)]
    ] = Field(min_length=1, max_length=MOST_INSTANCES, fail_fast=True)
    parameters: Parameters | None = None

    @model_validator(mode="after")
    def _bounded_work(self) -> Self:
        given = self.parameters or Parameters()
        places = sum(max(given.offset + given.k, len(one.items or ())) for one in self.instances)
        if places > MOST_ITEMS_PER_RESPONSE:
            raise ValueError(
                f"instances: their number times k exceeds {MOST_ITEMS_PER_RESPONSE:,}, with any "
                "offset and items counted"
            )
        if given.explain and len(self.instances) > MOST_EXPLAINED:
            raise ValueError(f"instances: at most {MOST_EXPLAINED} can be explained at once")
        return self


class PredictResponse(BaseModel):
    predictions: list[Recommendations]


class Failure(BaseModel):
    error: str
    """Starts with the field at fault, where there is one."""
