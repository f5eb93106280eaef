"""`towerline schedule`: recurring runs."""

import json
from dataclasses import asdict

from rich.table import Table
from typer import Typer

from towerline.cli.options import (
    AsJson,
    Events,
    Items,
    PipelineFile,
    SchemaFile,
    Users,
    err,
    load_request,
    out,
)
from towerline.cli.platform_options import (
    CONNECTION,
    RUN,
    Check,
    DryRun,
    check_first,
    platform_flags,
    remote_for,
)
from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.platforms.cron import Cron
from towerline.platforms.remote import RemotePlatform, Schedule
from towerline.registry import Registry
from towerline.registry.growth import growth_note

app = Typer(no_args_is_help=True, help="Retrain on a schedule, on Kubeflow or Vertex.")


@app.command()
@platform_flags(*RUN, "cron", "time_zone")
def create(
    settings: Settings,
    schema: SchemaFile = None,
    events: Events = None,
    users: Users = None,
    items: Items = None,
    pipeline: PipelineFile = None,
    check: Check = True,
    dry_run: DryRun = False,
) -> None:
    """Create a schedule, or update the one of the same name."""
    platform = settings.platform
    times = Cron(platform.required("cron"), platform.time_zone)
    remote = remote_for(platform)
    request = load_request(schema, events, users, items, platform.required("root"), settings)
    submission = remote.prepare(request, pipeline)
    if dry_run:
        print(json.dumps(remote.schedule_request(submission, times), indent=2))
    else:
        if check:
            check_first(remote, request)
        schedule, replaced = remote.put_schedule(submission, times)
        verb = "Updated" if replaced else "Created"
        err.print(f"{verb} the schedule '{schedule.name}', which is {schedule.state}.")
        err.print(_growth(settings, times), soft_wrap=True)
    zone = platform.time_zone
    if platform.target == "kfp":
        zone = f"the cluster's time zone, taken to be {zone}"
    err.print(f"Next firing times, in {zone}:")
    for time in times.next_times():
        err.print(f"  {time:%a %Y-%m-%d %H:%M}")


def _growth(settings: Settings, times: Cron) -> str:
    platform, keep = settings.platform, settings.retention.keep_versions
    try:
        registry = Registry(platform.required("root"), platform.s3_endpoint)
        return growth_note(registry, times.runs_per_year(), keep)
    except TowerlineError as error:
        return f"How fast the root will grow cannot be told from here: {error}"


@app.command("list")
@platform_flags(*CONNECTION)
def list_schedules(settings: Settings, as_json: AsJson = False) -> None:
    """List the pipeline schedules of the namespace, or of the project's region."""
    schedules = remote_for(settings.platform).schedules()
    if as_json:
        print(json.dumps({"schedules": [asdict(schedule) for schedule in schedules]}, indent=2))
        return
    table = Table("Name", "Cron", "State", "Id", box=None)
    for schedule in schedules:
        table.add_row(schedule.name, schedule.cron, schedule.state, schedule.id.split("/")[-1])
    out.print(table if schedules else "There are no schedules.")


@app.command()
@platform_flags(*CONNECTION, "name")
def pause(settings: Settings) -> None:
    """Start no more runs until the schedule is resumed."""
    remote = remote_for(settings.platform)
    for schedule in _chosen(remote):
        if schedule.state != "paused":
            remote.pause(schedule)
        err.print(f"Paused '{schedule.name}'.")


@app.command()
@platform_flags(*CONNECTION, "name")
def resume(settings: Settings) -> None:
    """Start runs again. Missed runs are not backfilled."""
    remote = remote_for(settings.platform)
    for schedule in _chosen(remote):
        if schedule.state != "active":
            remote.resume(schedule)
        err.print(f"Resumed '{schedule.name}'.")


@app.command()
@platform_flags(*CONNECTION, "name")
def delete(settings: Settings) -> None:
    """Remove the schedule. The models that it made stay."""
    remote = remote_for(settings.platform)
    for schedule in _chosen(remote):
        remote.delete(schedule)
        err.print(f"Deleted '{schedule.name}'.")


def _chosen(remote: RemotePlatform) -> list[Schedule]:
    name = remote.platform.name
    if not (schedules := remote.schedules_named(name)):
        raise TowerlineError(f"--name: no schedule is called '{name}'; see `schedule list`")
    return schedules
