"""Where the pipeline runs when it does not run on this machine, and what its steps ask for."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, field_validator, model_validator

from towerline.config.inputs import VARIABLE_NAME
from towerline.errors import TowerlineError
from towerline.strict import StrictModel

SECRET_FORMS = {
    "kfp": r"[a-z0-9][a-z0-9.-]*/[\w.-]+",
    "vertex": r"projects/[\w.:-]+/secrets/[\w-]+(/versions/[\w-]+)?",
}


def _secret_place(place: str) -> str:
    if not any(re.fullmatch(form, place) for form in SECRET_FORMS.values()):
        raise ValueError(
            "give the place of its secret and not the secret: NAME/KEY on Kubeflow, "
            "projects/PROJECT/secrets/NAME on Vertex"
        )
    return place


def _variable(name: str) -> str:
    if not re.fullmatch(VARIABLE_NAME, name):
        raise ValueError("write a variable's name in capitals, digits and _")
    return name


SecretPlace = Annotated[str, AfterValidator(_secret_place)]
Variable = Annotated[str, AfterValidator(_variable)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class StepResources(StrictModel):
    """What one step asks for. A value left out keeps that step's default."""

    cpu: float | None = Field(default=None, gt=0)
    """Cores."""
    memory_gb: int | None = Field(default=None, gt=0)
    """Memory, in GB."""
    retries: int | None = Field(default=None, ge=0)
    """How often the step is started again after it fails or is pre-empted."""
    disk_gb: int | None = Field(default=None, gt=0)
    """Scratch disk, in GB."""
    timeout_hours: float | None = Field(default=None, gt=0)
    """How long one attempt may take."""
    secrets: dict[Variable, SecretPlace] = Field(default_factory=dict)
    """Variables of this step, and where each is kept."""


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
    nodes: int = Field(default=1, ge=1, le=100)
    """Machines on which `train` and `refresh` run, each with `gpus` GPUs."""
    gpus: int = Field(default=1, ge=0)
    """GPUs for each training node. With 0, they train on the CPU."""
    gpu_type: str | None = None
    """By default `nvidia.com/gpu`, a resource name, on Kubeflow and `NVIDIA_L4` on Vertex."""
    steps: dict[str, StepResources] = Field(default_factory=dict)
    """Resources, limits and Secrets by step, as in `platform.steps.train.memory_gb=32`."""
    service_account: str | None = None
    """Whom the steps run as: a Kubernetes service account, or a Google one's address."""
    labels: dict[str, Text] = Field(default_factory=dict)
    """Labels for costs and policies. Kubeflow: on every pod. Vertex: on every run and job."""
    env: dict[Variable, Text] = Field(default_factory=dict)
    """Variables of every step, such as a proxy. Anyone who can see a run can read them."""
    notify: SecretPlace | None = None
    """Where a webhook's URL is kept, as for `secrets`. It is told of failed and refused runs."""
    secrets: dict[Variable, SecretPlace] = Field(default_factory=dict)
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
    """Kubeflow after 2.17: which failures are retried. By default the cluster decides."""
    s3_endpoint: str | None = None
    """Kubeflow: the URL at which steps reach MinIO or another S3 service."""
    s3_secret: str | None = None
    """Kubeflow: a Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or
    Kubeflow's own `mlpipeline-minio-artifact`."""
    project: str | None = None
    """Vertex: the Google Cloud project."""
    region: str | None = Field(default=None, pattern=r"^[a-z]+-[a-z]+[0-9]+$")
    """Vertex: the region, such as `europe-west4`."""
    network: str | None = None
    """Vertex: a peered network, as `projects/NUMBER/global/networks/NAME`."""
    encryption_key: str | None = None
    """Vertex: a Cloud KMS key for runs and jobs, in the same region, by its resource name."""
    api_endpoint: str | None = None
    """Vertex: a URL that replaces the region's endpoint. Plain `http://` gets no credentials."""

    @field_validator("host", "s3_endpoint", "api_endpoint")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        # These end up in specs and printed links, so a password in one would leak.
        if url is not None and not re.fullmatch(r"https?://[^@\s?#]+", url):
            raise ValueError("write a URL as http(s)://HOST[:PORT][/PATH], with no credentials")
        return url and url.rstrip("/")

    @model_validator(mode="after")
    def _key_of_this_region(self) -> Self:
        region = self.region or "[^/]+"
        form = f"projects/[^/]+/locations/{region}/keyRings/[^/]+/cryptoKeys/[^/]+"
        if self.encryption_key and not re.fullmatch(form, self.encryption_key):
            raise ValueError(
                f"write encryption_key as projects/PROJECT/locations/{self.region or 'REGION'}/"
                "keyRings/RING/cryptoKeys/KEY"
            )
        return self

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
