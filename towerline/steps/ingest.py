"""The first step: read and check the data, and decide how the run relates to earlier ones."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import towerline
from towerline import data as datasets
from towerline.config import Settings
from towerline.data import EventLog, Profile, Split
from towerline.errors import TowerlineError
from towerline.features import check_towers_have_input
from towerline.registry import Lineage, Version, new_id
from towerline.steps.inputs import EXAMPLE, open_inputs, parsed, source_name
from towerline.steps.plan import Plan, recipe, version_record, write_text
from towerline.steps.run import Run, step

logger = logging.getLogger(__name__)


def ingest(
    *,
    root: str,
    plan: Path,
    data: Path,
    profile: Path,
    schema: str = "",
    events: str = "",
    users: str = "",
    items: str = "",
    settings: str = "{}",
    run_id: str = "",
) -> bool:
    """Write the checked events, their profile and the run's plan; say if there is work to do.

    `schema` and `settings` are JSON text. With no `events`, the example shop is generated.
    """
    with step("ingest", root, run_id or new_id()) as run, TemporaryDirectory() as scratch:
        run.update(source=source_name(events))
        chosen = Settings.checked(parsed(settings, "settings"), "settings")
        live = _live_version(run)
        sources = open_inputs(schema, events, users, items, Path(scratch))
        check_towers_have_input(sources[0], chosen)
        log = datasets.ingest(*sources, settings=chosen, into=data)
        decided = _plan(run, chosen, log, live)
        decided.save(plan)
        run.update(
            live_version=decided.live,
            settings=decided.lineage.settings,
            profile=log.profile.model_dump(mode="json"),
            drift=_drift(run, log, live),
        )
        write_text(profile, run.record.model_dump_json(indent=2, include={"profile", "drift"}))
        run.summary = _summary(log, events)
        same = chosen.retraining.skip_unchanged and _made_the_same_way(run, decided, live)
        if same:
            run.end("skipped", f"Data and settings are unchanged since version {same.id}.")
    return not same


def _live_version(run: Run) -> Version | None:
    """The example's model neither replaces a real one nor sets the bar for it."""
    live = run.registry.live()
    if live is None:
        return None
    was_example = version_record(run.registry, live.id).source == EXAMPLE
    if was_example == (run.record.source == EXAMPLE):
        return live
    if was_example:
        return None
    raise TowerlineError(
        f"{run.registry.storage.uri()} has a live model of your own data, which the example would "
        "replace; give --schema and --events, or another --root"
    )


def _plan(run: Run, settings: Settings, log: EventLog, live: Version | None) -> Plan:
    root = run.registry.storage.uri()
    lineage = Lineage(
        run=run.record.id,
        started=run.record.started,
        code_version=towerline.__version__,
        data_fingerprint=log.profile.fingerprint,
        data_schema=log.schema.model_dump(mode="json"),
        settings=settings.model_dump(mode="json", exclude={"platform"}),
        split=log.split.model_dump(mode="json"),
    )
    if live is None:
        return Plan(root=root, settings=settings, lineage=lineage)
    obstacle = _obstacle_to_comparing(log, lineage, live.lineage)
    if obstacle:
        logger.warning("%s, so training starts cold and is compared with baselines only", obstacle)
    elif any(lineage.settings[s] != live.lineage.settings[s] for s in ("model", "features")):
        logger.info("model settings differ from the live version's, so training starts cold")
    elif settings.retraining.warm_start:
        lineage = lineage.model_copy(update={"warm_start_from": live.id})
    return Plan(
        root=root, settings=settings, lineage=lineage, live=live.id, comparable=not obstacle
    )


def _obstacle_to_comparing(log: EventLog, today: Lineage, live: Lineage) -> str | None:
    if today.data_schema != live.data_schema:
        return "the schema differs from the live version's"
    if not log.split.comparable_with(Split.model_validate(live.split)):
        return "the live version was split differently and may have seen today's test events"
    return None


def _drift(run: Run, log: EventLog, live: Version | None) -> list:
    if live is None:
        return []
    earlier = Profile.model_validate(version_record(run.registry, live.id).profile)
    return [change.model_dump(mode="json") for change in datasets.drift(log.profile, earlier)]


def _made_the_same_way(run: Run, plan: Plan, live: Version | None) -> Version | None:
    """The newest version counts too: else the next run would undo a rollback by remaking it."""
    if live is None:
        return None
    for version in (live, run.registry.newest()):
        if version and recipe(version.lineage) == recipe(plan.lineage):
            return version
    return None


def _summary(log: EventLog, events: str) -> str:
    profile = log.profile
    seen = "allowed" if log.seen == "allow" else "excluded"
    counts = f"{profile.events:,} events, {profile.users:,} users, {profile.items:,} items"
    origin = [] if events else [EXAMPLE]
    dropped = [f"{rows:,} rows dropped ({why})" for why, rows in profile.dropped.items() if rows]
    summary = "; ".join([*origin, counts, *dropped, f"seen items {seen}"])
    return ". ".join([summary, *(note.removesuffix(".") for note in profile.notes)])
