"""`towerline submit`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from towerline.cli.options import (
    AsJson,
    Events,
    Items,
    PipelineFile,
    SchemaFile,
    Users,
    err,
    load_request,
)
from towerline.cli.platform_options import (
    RUN,
    Check,
    DryRun,
    check_first,
    platform_flags,
    remote_for,
)
from towerline.config import Settings
from towerline.errors import TowerlineError


@platform_flags(*RUN)
def submit(
    settings: Settings,
    schema: SchemaFile = None,
    events: Events = None,
    users: Users = None,
    items: Items = None,
    pipeline: PipelineFile = None,
    wait: Annotated[bool, Option("--wait", help="Follow the run, and fail if it does.")] = False,
    check: Check = True,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Start one run on Kubeflow or Vertex."""
    remote, root = remote_for(settings.platform), settings.platform.required("root")
    request = load_request(schema, events, users, items, root, settings)
    submission = remote.prepare(request, pipeline)
    if dry_run:
        print(json.dumps(remote.run_request(submission), indent=2))
        return
    if check:
        check_first(remote, request)
    run = remote.submit(submission)
    err.print(f"Submitted: {run.link}", soft_wrap=True)
    if wait:
        run = remote.wait(run)
    if as_json:
        print(json.dumps(asdict(run), indent=2))
    if wait and not run.succeeded:
        cause = run.error or f"see the link, or `towerline runs list --root {root}`"
        raise TowerlineError(f"the run ended as {run.state}: {cause}")
    if wait:
        err.print("The run succeeded.")
