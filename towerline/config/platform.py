"""Where the pipeline runs when it does not run on this machine, and what its steps ask for."""

import re
from typing import Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from towerline.config.inputs import VARIABLE_NAME
from towerline.errors import TowerlineError
from towerline.strict import StrictModel

SECRET_FORMS = {
    "kfp": r"[a-z0-9][a-z0-9.-]*/[\w.-]+",
    "vertex": r"projects/[\w.:-]+/secrets/[\w-]+(/versions/[\w-]+)?",
}


class StepResources(StrictModel):
    """What one step asks for. A value left out keeps that step's default."""

    cpu: float | None = Field(default=None, gt=0)
    """Cores."""
    memory_gb: int | None = Field(default=None, gt=0)
    """Memory, in GB."""
    retries: int | None = Field(default=None, ge=0)
    """How often the step is started again after it fails or is pre-empted."""


class PlatformSettings(StrictModel):
    """Read by `compile`, `submit` and `schedule`. A local run ignores them."""

    target: Literal["kfp", "vertex"] | None = None
    """`kfp` for Kubeflow Pipelines, or `vertex` for Vertex AI Pipelines."""
    image: str | None = None
    """The image built from the Dockerfile, as the cluster pulls it."""
    root: str | None = None
    """The bucket folder that holds versions and runs: `gs://...`, or on Kubeflow `s3://...`."""
    artifacts: str | None = None
    """Where steps hand artifacts on. Vertex: `ROOT/artifacts`. Kubeflow: the cluster's store."""
    name: str = Field(default="towerline", pattern=r"^[a-z]([a-z0-9-]{0,48}[a-z0-9])?$")
    """Names runs and the schedule. Schedules with different names live side by side."""
    cron: str | None = None
    """When a schedule fires: five fields, such as "0 3 * * *" for 03:00 every day."""
    time_zone: str = "UTC"
    """The zone in which the cron is read. On Kubeflow it must be the cluster's own."""
    gpus: int = Field(default=1, ge=0)
    """GPUs for each training step. With 0, they train on the CPU."""
    gpu_type: str | None = None
    """By default `nvidia.com/gpu`, a resource name, on Kubeflow and `NVIDIA_L4` on Vertex."""
    steps: dict[str, StepResources] = Field(default_factory=dict)
    """CPU, memory and retries by step, as in `platform.steps.train.memory_gb=32`."""
    service_account: str | None = None
    """Whom the steps run as: a Kubernetes service account, or a Google one's address."""
    secrets: dict[str, str] = Field(default_factory=dict)
    """Variables of the ingest step, such as a password, and where each is kept. Kubeflow: a
    Secret, as `NAME/KEY`. Vertex: Secret Manager's `projects/PROJECT/secrets/NAME`."""
    experiment: str | None = None
    """Groups runs. Kubeflow: an experiment, by default named as `name`. Vertex: a label."""
    host: str | None = None
    """Kubeflow: the URL of the pipelines API. By default, `KF_PIPELINES_ENDPOINT`."""
    namespace: str | None = None
    """Kubeflow: the profile's namespace, where the cluster has several users."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Kubeflow: labels of the nodes that steps with a GPU run on."""
    tolerations: list[str] = Field(default_factory=list)
    """Kubeflow: taints that steps with a GPU tolerate beside the GPU's, as `key` or `key=value`."""
    retry_policy: Literal["Always", "OnFailure", "OnError"] | None = None
    """Kubeflow: which failures are retried. By default the cluster decides."""
    s3_endpoint: str | None = None
    """Kubeflow: the URL at which steps reach MinIO or another S3 service."""
    s3_secret: str | None = None
    """Kubeflow: a Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`."""
    project: str | None = None
    """Vertex: the Google Cloud project."""
    region: str | None = Field(default=None, pattern=r"^[a-z]+-[a-z]+[0-9]+$")
    """Vertex: the region, such as `europe-west4`."""
    network: str | None = None
    """Vertex: a peered network, as `projects/NUMBER/global/networks/NAME`."""
    api_endpoint: str | None = None
    """Vertex: a URL that replaces the region's endpoint. Plain `http://` gets no credentials."""

    @field_validator("host", "s3_endpoint", "api_endpoint")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        # These end up in specs and printed links, so a password in one would leak.
        if url is not None and not re.fullmatch(r"https?://[^@\s?#]+", url):
            raise ValueError("write a URL as http(s)://HOST[:PORT][/PATH], with no credentials")
        return url and url.rstrip("/")

    @field_validator("secrets")
    @classmethod
    def _references(cls, secrets: dict[str, str]) -> dict[str, str]:
        for variable, place in secrets.items():
            known = any(re.fullmatch(form, place) for form in SECRET_FORMS.values())
            if not (known and re.fullmatch(VARIABLE_NAME, variable)):
                raise ValueError(
                    "give each variable, in capitals, the place of its secret and not the secret: "
                    "NAME/KEY on Kubeflow, projects/PROJECT/secrets/NAME on Vertex"
                )
        return secrets

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"'{zone}' is no IANA time zone, such as Europe/Paris")
        return zone

    def required(self, name: str) -> str:
        """The value of a setting that the command at hand cannot do without."""
        if not (value := getattr(self, name)):
            raise TowerlineError(f"--{name} is missing; give it, or set platform.{name}")
        return value
