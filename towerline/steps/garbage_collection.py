"""What a run deletes: what killed runs left and, if the settings ask for it, old versions."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from towerline.config import Settings
from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.activity import is_old
from towerline.runs.artifacts import ARTIFACTS_PREFIX
from towerline.runs.liveness import is_alive
from towerline.runs.pruning import prune
from towerline.runs.store import read_record, read_records
from towerline.storage.base import LocalStorage

logger = logging.getLogger(__name__)

_LATEST_RUNS = 20


def collect_garbage(registry: Registry, run_id: str, training_key: str) -> None:
    """Checkpoints under `training_key` stay, since the run `run_id` can resume from them."""
    storage = registry.storage
    folders = [f"versions/{name}" for name in registry.unfinished() if _has_ended(registry, name)]
    if isinstance(storage, LocalStorage):
        folders += [
            path.relative_to(storage.folder).as_posix()
            for path in storage.folder.glob(f"runs/*/{ARTIFACTS_PREFIX}*")
            if _has_ended(registry, path.parent.name)
        ]
    for folder in folders:
        logger.info("removing %s, which a killed run left", storage.uri(folder))
        storage.delete_folder(folder)
    others = [record for record in read_records(registry, _LATEST_RUNS) if record.id != run_id]
    for record in others:
        if record.outcome == "failed" and record.finished is None:
            closed = record.model_copy(update={"finished": datetime.now(UTC)})
            registry.write_run(record.id, "record.json", closed.model_dump_json(indent=2).encode())
    if all(record.outcome != "running" for record in others):
        for key in list(storage.keys("checkpoints/")):
            if training_key not in key:
                storage.delete(key)


def apply_retention(registry: Registry, settings: Settings) -> None:
    """A root that cannot be pruned does not keep a model from going live."""
    if not (keep := settings.retention.keep_versions):
        return
    try:
        pruned = prune(registry, keep)
    except (TowerlineError, OSError) as error:
        logger.warning("the root was not pruned: %s", error)
        return
    for key in [*(f"versions/{version.id}" for version in pruned.versions), *pruned.others]:
        logger.info("pruned %s", registry.storage.uri(key))


def _has_ended(registry: Registry, name: str) -> bool:
    with suppress(TowerlineError):
        return not is_alive(registry.storage, name, read_record(registry, name).started)
    return is_old(name)
