"""Reaching Vertex AI through google-cloud-aiplatform's service clients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPIError, ServerError, TooManyRequests
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError

from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError, UnreachableError

TIMEOUT_SECONDS = 120


def parent_of(platform: PlatformSettings) -> str:
    return f"projects/{platform.required('project')}/locations/{platform.required('region')}"


def connection(platform: PlatformSettings) -> dict[str, Any]:
    """The arguments of any service client."""
    regional = f"{platform.required('region')}-aiplatform.googleapis.com"
    endpoint = platform.api_endpoint or regional
    return {
        "client_options": {"api_endpoint": endpoint},
        "credentials": AnonymousCredentials() if endpoint.startswith("http://") else None,
        "transport": "rest",
    }


def encryption_spec(platform: PlatformSettings) -> dict[str, str] | None:
    return {"kms_key_name": platform.encryption_key} if platform.encryption_key else None


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (ServerError, TooManyRequests, requests.RequestException) as error:
        raise UnreachableError(f"Vertex cannot be reached: {error}") from None
    except GoogleAPIError as error:
        raise TowerlineError(f"Vertex answered {error}") from None
    except GoogleAuthError as error:
        login = "gcloud auth application-default login"
        raise TowerlineError(f"no usable Google credentials; try `{login}`: {error}") from None
