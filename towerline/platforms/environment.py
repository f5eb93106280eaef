"""The variables and secrets of each step. A spec holds where a secret is, never its value."""

import re
from typing import NamedTuple

from towerline.config.platform import SECRET_FORMS, PlatformSettings
from towerline.errors import TowerlineError
from towerline.steps.secrets import SECRET_PREFIX, WEBHOOK_VARIABLE
from towerline.storage.variables import S3_ACCESS_KEY, S3_ENDPOINT, S3_SECRET_KEY

KUBEFLOWS_OWN_SECRET = "mlpipeline-minio-artifact"


class Environment(NamedTuple):
    variables: dict[str, str]
    secrets: dict[str, str]
    """On Kubernetes, variables and the `NAME/KEY` of their Secrets."""


def environment_of(step: str, platform: PlatformSettings) -> Environment:
    secrets = _secrets(step, platform)
    if platform.target == "vertex":
        references = {SECRET_PREFIX + variable: place for variable, place in secrets.items()}
        return Environment(platform.env | references, {})
    s3 = s3_environment(platform)
    return Environment(platform.env | s3.variables, s3.secrets | secrets)


def s3_environment(platform: PlatformSettings) -> Environment:
    variables = {S3_ENDPOINT: platform.s3_endpoint} if platform.s3_endpoint else {}
    if not (name := platform.s3_secret):
        return Environment(variables, {})
    own = name == KUBEFLOWS_OWN_SECRET
    access, secret = (
        ("accesskey", "secretkey") if own else ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    )
    keys = {S3_ACCESS_KEY: f"{name}/{access}", S3_SECRET_KEY: f"{name}/{secret}"}
    return Environment(variables, keys)


def _secrets(step: str, platform: PlatformSettings) -> dict[str, str]:
    target = platform.required("target")
    secrets = dict(platform.secrets) if step == "ingest" else {}
    if step == "notify" and platform.notify:
        secrets[WEBHOOK_VARIABLE] = platform.notify
    if step in platform.steps:
        secrets |= platform.steps[step].secrets
    for variable, place in secrets.items():
        if not re.fullmatch(SECRET_FORMS[target], place):
            form = "NAME/KEY" if target == "kfp" else "projects/PROJECT/secrets/NAME"
            raise TowerlineError(f"platform: for {target}, write {variable}'s secret as {form}")
    return secrets
