"""Garbage collection of what killed runs left. Complete versions and running runs are kept."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.liveness import HEARTBEAT_TIMEOUT, is_alive
from towerline.runs.store import read_record, read_records
from towerline.storage.base import LocalStorage

logger = logging.getLogger(__name__)

ARTIFACTS_PREFIX = "artifacts-"
"""The prefix of a local run's artifacts folder, which holds copies of the events."""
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


def _has_ended(registry: Registry, name: str) -> bool:
    with suppress(TowerlineError):
        return not is_alive(registry.storage, name, read_record(registry, name).started)
    # A version made without a run, as by `models add-items`, has only the time in its id.
    with suppress(ValueError):
        started = datetime.strptime(name[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
        return datetime.now(UTC) - started > HEARTBEAT_TIMEOUT
    return False
