"""`towerline serve`: lists over HTTP."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from towerline import serving
from towerline.cli.options import DEFAULT_ROOT, ListsFile, read_lists
from towerline.errors import TowerlineError
from towerline.serving.lifecycle import log_to_stderr

MOST_WORKERS = 256


def serve(
    model: Annotated[
        str,
        Option(
            "--model",
            "--root",
            metavar="PATH",
            envvar=["AIP_STORAGE_URI", "STORAGE_URI"],
            help="A root, whose live version is followed, or a version's folder.",
        ),
    ] = DEFAULT_ROOT,
    host: Annotated[
        str, Option(envvar="TOWERLINE_HOST", help="In a container, give 0.0.0.0.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="AIP_HTTP_PORT", min=0, max=65535, help="0 picks a free port.")
    ] = 8080,
    name: Annotated[str, Option(help="The model's name in KServe's routes.")] = "towerline",
    token_file: Annotated[
        Path | None,
        Option(help="Require the bearer token in this file. Or set TOWERLINE_TOKEN."),
    ] = None,
    poll: Annotated[
        float, Option(min=0.01, metavar="SECONDS", help="How often to look for a new live version.")
    ] = 5,
    workers: Annotated[
        int,
        Option(
            min=1, max=MOST_WORKERS, help="Processes, which share the model. One for each core."
        ),
    ] = 1,
    config: ListsFile = None,
) -> None:
    """Answer requests for lists, and switch to each newly promoted version."""
    token = token_file.read_text() if token_file else os.environ.get("TOWERLINE_TOKEN")
    if token is not None and not token.strip():
        raise TowerlineError(f"{token_file or 'TOWERLINE_TOKEN'}: the token is empty")
    for module in ("fastapi", "prometheus_client", "uvicorn"):
        if not find_spec(module):
            raise TowerlineError(f"serving needs {module}; install towerline[serve]")

    log_to_stderr()
    options: dict[str, Any] = {"name": name, "token": token and token.strip(), "poll": poll}
    if (lists := read_lists(config)) is not None:
        options["lists"] = {key: rules.model_dump(mode="json") for key, rules in lists.items()}
    if workers == 1:
        serving.Server(model, host=host, port=port, **options).run()
    else:
        serving.Supervisor(model, workers, host=host, port=port, **options).run()
