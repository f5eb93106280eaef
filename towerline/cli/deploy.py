"""`towerline deploy`: an endpoint that follows a root's live version."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from towerline.cli.options import err
from towerline.cli.platform_options import DryRun, platform_flags
from towerline.config import Settings
from towerline.config.deploy import DeploySettings
from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError

if TYPE_CHECKING:
    from towerline.platforms.endpoints.base import Endpoint

_TARGET_OF_PIPELINES = {"kfp": "kserve", "vertex": "vertex"}


def _flag(name: str) -> Any:
    return Option(help=DeploySettings.model_fields[name].description, show_default=False)


@platform_flags("image", "root", "name", "namespace", "project", "region")
def deploy(
    settings: Settings,
    target: Annotated[
        Literal["kserve", "vertex"] | None,
        Option(help="By default, where `platform.target` runs the pipeline."),
    ] = None,
    replicas: Annotated[int | None, _flag("replicas")] = None,
    max_replicas: Annotated[int | None, _flag("max_replicas")] = None,
    workers: Annotated[int | None, _flag("workers")] = None,
    memory_gb: Annotated[int | None, _flag("memory_gb")] = None,
    service_account: Annotated[str | None, _flag("service_account")] = None,
    delete: Annotated[bool, Option("--delete", help="Take the endpoint down.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Create or update one endpoint on KServe or Vertex, which follows the live version."""
    flags = {
        "replicas": replicas,
        "max_replicas": max_replicas,
        "workers": workers,
        "memory_gb": memory_gb,
        "service_account": service_account,
    }
    stated = {name: value for name, value in flags.items() if value is not None}
    own = DeploySettings.checked(settings.deploy.model_dump() | stated, "deploy")
    endpoint = _endpoint_on(target, settings.platform, own)
    if delete:
        if dry_run:
            raise TowerlineError("--dry-run: it cannot be given with --delete")
        if not endpoint.delete():
            raise TowerlineError(f"--name: no endpoint is called '{endpoint.name}'")
        _say(f"Deleted the endpoint '{endpoint.name}'. The models under the root stay.")
        return
    request = endpoint.request()
    if dry_run:
        print(json.dumps(request, indent=2))
        return
    endpoint.check_root()
    deployed = endpoint.deploy()
    _say(f"'{endpoint.name}' is ready, and follows the live version of {settings.platform.root}.")
    if deployed.token_command:
        _say(f"Callers need a bearer token, which this prints: {deployed.token_command}")
    print(deployed.url)


def _endpoint_on(target: str | None, platform: PlatformSettings, own: DeploySettings) -> Endpoint:
    if (target or _TARGET_OF_PIPELINES[platform.required("target")]) == "kserve":
        from towerline.platforms.endpoints.kserve import KServeEndpoint

        return KServeEndpoint(platform, own, _say)
    try:
        from towerline.platforms.endpoints.vertex import VertexEndpoint
    except ImportError:
        raise TowerlineError("--target vertex needs towerline[vertex]") from None
    return VertexEndpoint(platform, own, _say)


def _say(message: str) -> None:
    err.print(message, soft_wrap=True)
