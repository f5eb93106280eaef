"""The first step: read and validate the data, and plan the run: skip, warm or cold start."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from towerline import data as datasets
from towerline.config import Settings
from towerline.data import EventLog, Profile, Split
from towerline.data.sources import Input
from towerline.errors import TowerlineError
from towerline.features import check_towers_have_input
from towerline.registry import Lineage, Version
from towerline.registry.documents import CorruptionError
from towerline.registry.retention import history
from towerline.steps.claims import claim_forgotten_users, claim_live_version
from towerline.steps.context import StepContext, step
from towerline.steps.freshness import check_freshness, find_identical_version
from towerline.steps.garbage_collection import apply_retention, collect_garbage
from towerline.steps.identity import run_id_for
from towerline.steps.inputs import EXAMPLE, open_inputs, parse_json, source_name
from towerline.steps.plan import RunPlan, code_version, schema_of, version_record, write_text
from towerline.storage.probe import check_root

logger = logging.getLogger(__name__)


def ingest(
    *,
    root: str,
    plan: Path,
    data: Path,
    profile: Path,
    schema: str = "",
    events: str | Input = "",
    users: str | Input = "",
    items: str | Input = "",
    settings: str = "{}",
    run_id: str = "",
    platform_run: str = "",
) -> bool:
    """Write the checked events, their profile and the run's plan; say if there is work to do.

    `schema` and `settings` are JSON text. With no `events`, the example shop is generated.
    `platform_run` is the platform's id for the run, by which a retry keeps the same `run_id`.
    """
    run_id = run_id or run_id_for(root, platform_run)
    with step("ingest", root, run_id) as run, TemporaryDirectory() as scratch:
        run.update(source=source_name(events))
        chosen = Settings.checked(parse_json(settings, "settings"), "settings")
        check_root(run.registry.storage)
        forgotten = claim_forgotten_users(run)
        live = _live_version(run)
        sources = open_inputs(schema, events, users, items, Path(scratch))
        check_towers_have_input(sources[0], chosen)
        log = datasets.ingest(*sources, settings=chosen, into=data, forgotten=forgotten)
        planned = _plan(run, chosen, log, live)
        planned.save(plan)
        run.update(
            live_version=planned.live,
            settings=planned.lineage.settings,
            profile=log.profile.model_dump(mode="json"),
            drift=_drift(run, log, live),
        )
        write_text(profile, run.record.model_dump_json(indent=2, include={"profile", "drift"}))
        run.summary = _summary(log, run.record.source)
        collect_garbage(run.registry, run.record.id, planned.training_key)
        apply_retention(run.registry, chosen)
        same = None
        if live and chosen.retraining.skip_unchanged:
            versions, today = history(run.registry), planned.lineage
            check_freshness(run.registry, versions, today, chosen.retraining.overdue_days)
            same = find_identical_version(run.registry, versions, today, live)
        if same:
            run.end("skipped", f"Data and settings are unchanged since version {same.id}.")
    return not same


def _live_version(run: StepContext) -> Version | None:
    """The version to compare with. The example's model neither replaces nor gates a real one."""
    try:
        if (live := claim_live_version(run)) is None:
            return None
        run.registry.fetch(live.id)
    except CorruptionError as error:
        raise TowerlineError(
            f"the live version is damaged: {error}. `towerline models rollback` makes the latest "
            "whole version live; if there is none, delete live.json to start afresh"
        ) from None
    was_example = version_record(run.registry, live.id).source == EXAMPLE
    if was_example == (run.record.source == EXAMPLE):
        return live
    if was_example:
        return None
    raise TowerlineError(
        f"{run.registry.storage.uri()} has a live model of your own data, which the example would "
        "replace; give --schema and --events, or another --root"
    )


def _plan(run: StepContext, settings: Settings, log: EventLog, live: Version | None) -> RunPlan:
    root = run.registry.storage.uri()
    lineage = Lineage(
        run=run.record.id,
        started=run.record.started,
        code_version=code_version(),
        data_fingerprint=log.profile.fingerprint,
        newest_event=log.profile.last_time,
        data_schema=log.schema.model_dump(mode="json"),
        settings=settings.model_dump(mode="json", exclude={"platform"}),
        split=log.split.model_dump(mode="json"),
    )
    if live is None:
        return RunPlan(root=root, settings=settings, lineage=lineage)
    comparable = log.split.comparable_with(Split.model_validate(live.lineage.split))
    if not comparable:
        logger.warning(
            "the live model may have seen today's test events, so training starts cold and the "
            "model is compared with the baselines only"
        )
    elif _architecture_of(lineage) != _architecture_of(live.lineage):
        logger.info("the schema or model settings have changed, so training starts cold")
    elif settings.retraining.warm_start:
        lineage = lineage.model_copy(update={"warm_start_from": live.id})
    return RunPlan(
        root=root, settings=settings, lineage=lineage, live=live.id, comparable=comparable
    )


def _architecture_of(lineage: Lineage) -> tuple:
    return schema_of(lineage), lineage.settings["model"], lineage.settings["features"]


def _drift(run: StepContext, log: EventLog, live: Version | None) -> list:
    if live is None:
        return []
    earlier = Profile.model_validate(version_record(run.registry, live.id).profile)
    return [change.model_dump(mode="json") for change in datasets.drift(log.profile, earlier)]


def _summary(log: EventLog, source: str) -> str:
    profile = log.profile
    seen = "allowed" if log.seen == "allow" else "excluded"
    counts = f"{profile.events:,} events, {profile.users:,} users, {profile.items:,} items"
    origin = [EXAMPLE] if source == EXAMPLE else []
    dropped = [f"{rows:,} rows dropped ({why})" for why, rows in profile.dropped.items() if rows]
    summary = "; ".join([*origin, counts, *dropped, f"seen items {seen}"])
    return ". ".join([summary, *(note.removesuffix(".") for note in profile.notes)])
