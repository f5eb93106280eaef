"""Settings of the features, the towers and their training. None means: follow the data."""

from typing import Literal

from pydantic import Field, PositiveInt

from towerline.strict import StrictModel


class FeatureSettings(StrictModel):
    """How feature columns are encoded."""

    min_count: int = Field(2, ge=1)
    """A category or word must be in this many rows to get an embedding."""
    max_vocabulary: int = Field(100_000, ge=1)
    """The most categories or words kept for one column, commonest first."""
    max_tokens: int = Field(32, ge=1)
    """The most words or categories read from one cell."""
    quantiles: int = Field(16, ge=2)
    """The number of quantiles between which a number is interpolated."""


class ModelSettings(StrictModel):
    """The two towers."""

    embedding_dim: int | None = Field(None, ge=2, le=1024)
    """The size of user and item vectors. By default it follows the data."""
    hidden_dims: list[PositiveInt] | None = None
    """The hidden sizes of each tower's dense block. By default [128]."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """The dropout rate. By default, more where items have few events each."""
    temperature: float | None = Field(None, ge=0.01, le=1)
    """Where the learned temperature starts. By default 0.07, or up to 0.1 on short histories."""
    history_length: int | None = Field(None, ge=2, le=1024)
    """How many of a user's latest events the query tower reads. By default it follows the data."""
    attention_layers: int | None = Field(None, ge=1, le=8)
    """The layers of the encoder of ordered histories. By default it follows the data."""
    use_ids: bool = True
    """Whether the towers have embeddings of ids."""
    use_user_ids: bool | None = None
    """Whether those include the users' ids. By default, only where no history is read."""
    use_history: bool = True
    """Whether the query tower reads the user's events."""
    use_terms: bool = True
    """Whether trend and repeat terms, fitted on validation events, join the towers' score."""

    @property
    def embeds_user_ids(self) -> bool:
        wanted = not self.use_history if self.use_user_ids is None else self.use_user_ids
        return self.use_ids and wanted


class TrainingSettings(StrictModel):
    """The training of the towers."""

    epochs: int | None = Field(None, ge=1)
    """The most passes over the events; validation may end sooner. By default the data decides."""
    time_budget: float | None = Field(None, gt=0)
    """Wall-clock seconds for training. The refresh on all events takes at most half as long."""
    batch_size: int | None = Field(None, ge=2)
    """Events per step, over all devices. By default it follows the data."""
    learning_rate: float = Field(0.01, gt=0)
    """The peak learning rate."""
    negatives: Literal["sampled", "in_batch", "mixed"] = "sampled"
    """Negatives come from the catalogue, from the batch's own items, or half from each."""
    negative_count: int | None = Field(None, ge=2)
    """How many negatives a batch shares. By default it follows the catalogue's size."""
    mine_hard_negatives: bool = False
    """Whether only the hardest of each query's negatives enter the loss."""
    hard_ratio: float = Field(0.3, gt=0, le=1)
    """The share of negatives that mining keeps."""
    mixed_precision: bool | None = None
    """Whether dense layers compute in 16 bits. By default, on a GPU only."""
    xla: bool | None = None
    """Whether the step on a single device is compiled with XLA. By default, on a GPU only."""
    checkpoint_seconds: float = Field(120, ge=0)
    """The least time between two checkpoints of a training step."""
