"""The options that `compile`, `submit` and `schedule` share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from towerline.cli.options import ConfigFile, Overrides, err
from towerline.config import Settings
from towerline.config.platform import PlatformSettings
from towerline.errors import TowerlineError
from towerline.platforms.dag import RunRequest
from towerline.platforms.preflight import preflight
from towerline.platforms.remote import RemotePlatform

BUILD = ("target", "image", "nodes", "gpus", "gpu_type")
CONNECTION = ("target", "host", "namespace", "project", "region")
RUN = (*BUILD, *CONNECTION, "root", "name", "service_account", "network", "experiment")

DryRun = Annotated[bool, Option("--dry-run", help="Print the request as JSON; contact nothing.")]
Check = Annotated[bool, Option(help="First check the server, the root and the inputs.")]


def platform_flags(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command `--config`, `--set` and a flag for each named platform setting.

    The command's first parameter receives them all as one `Settings`. Flags beat the file.
    """
    flags = {name: _flag(name) for name in names}
    added = flags | {"config": ConfigFile, "overrides": Overrides}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_settings(**given: Any) -> None:
            settings = Settings.load(given.pop("config"), given.pop("overrides") or ())
            stated = {name: value for name in flags if (value := given.pop(name)) is not None}
            values = settings.platform.model_dump() | stated
            platform = PlatformSettings.checked(values, "platform")
            command(settings.model_copy(update={"platform": platform}), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = own + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in added.items()
        ]
        vars(with_settings)["__signature__"] = inspect.Signature(parameters)
        with_settings.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_settings

    return decorate


def _flag(name: str) -> Any:
    kind = int | None if name in ("nodes", "gpus") else str | None
    summary = PlatformSettings.model_fields[name].description
    return Annotated[kind, Option(help=summary, rich_help_panel="Platform", show_default=False)]


def check_first(remote: RemotePlatform, request: RunRequest) -> None:
    for note in preflight(remote, request):
        err.print(note, style="yellow", soft_wrap=True)


def remote_for(platform: PlatformSettings) -> RemotePlatform:
    if platform.required("target") == "kfp":
        from towerline.platforms.kubeflow import Kubeflow

        return Kubeflow(platform)
    try:
        from towerline.platforms.vertex import Vertex
    except ImportError:
        raise TowerlineError(
            "--target vertex needs `pip install google-cloud-aiplatform`"
        ) from None
    return Vertex(platform)
