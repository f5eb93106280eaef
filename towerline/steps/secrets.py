"""Secrets on Vertex, which cannot put one into a step's environment as Kubernetes does."""

import base64
import os

from towerline.errors import TowerlineError

SECRET_PREFIX = "TOWERLINE_SECRET_"
WEBHOOK_VARIABLE = "TOWERLINE_WEBHOOK"
SECRET_MANAGER = "https://secretmanager.googleapis.com"


def load_secrets() -> None:
    """Set each variable X to the secret in Secret Manager that TOWERLINE_SECRET_X names."""
    for variable, place in list(os.environ.items()):
        if variable.startswith(SECRET_PREFIX):
            os.environ[variable.removeprefix(SECRET_PREFIX)] = _secret(place)


def _secret(place: str) -> str:
    import google.auth
    import requests
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import AuthorizedSession

    version = place if "/versions/" in place else f"{place}/versions/latest"
    try:
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
        with AuthorizedSession(credentials) as session:
            answer = session.get(f"{SECRET_MANAGER}/v1/{version}:access", timeout=60)
    except (GoogleAuthError, requests.RequestException) as error:
        raise TowerlineError(f"{place}: Secret Manager cannot be reached: {error}") from None
    if not answer.ok:
        raise TowerlineError(
            f"{place}: Secret Manager answered {answer.status_code} {answer.reason}; the secret "
            "must exist, and the steps' account needs roles/secretmanager.secretAccessor on it"
        )
    # `echo` leaves a line end on what it stores.
    return base64.b64decode(answer.json()["payload"]["data"]).decode().rstrip("\r\n")
