"""The size of the endpoint that `towerline deploy` makes, and who may call it."""

from typing import Self

from pydantic import Field, model_validator

from towerline.strict import StrictModel


class DeploySettings(StrictModel):
    """Read by `deploy`, beside the image, root and cluster in `platform`. Runs ignore them."""

    replicas: int = Field(default=1, ge=1)
    """How many servers always run."""
    max_replicas: int | None = Field(default=None, ge=1)
    """How many the platform may scale up to. By default, `replicas`."""
    workers: int = Field(default=2, ge=1, le=32)
    """Processes in each replica, with a core for each."""
    memory_gb: int = Field(default=4, ge=1)
    """Memory of each replica, in GB. It holds two models during a switch."""
    service_account: str | None = None
    """Whom the servers run as. It only reads the root. By default, `platform.service_account`."""
    token: bool = True
    """KServe: whether callers need a token. Turn it off only behind a login of your own."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.most_replicas < self.replicas:
            raise ValueError(f"max_replicas is less than replicas, {self.replicas}")
        return self

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas
