"""The records of all runs under a root."""

import logging
from concurrent.futures import ThreadPoolExecutor

from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.runs.liveness import is_alive
from towerline.runs.record import RunRecord

logger = logging.getLogger(__name__)

INDEX_RUNS = 500
KILLED = "the run ended without a record: it was killed, or its disk was full"


def read_record(registry: Registry, run_id: str) -> RunRecord:
    """A run that died with its record open reads as failed, with no finish time."""
    stored = registry.read_run(run_id)
    if stored is None:
        raise TowerlineError(f"run {run_id} has no record")
    record = RunRecord.from_json(stored, f"run {run_id}")
    if record.outcome == "running" and not is_alive(registry.storage, run_id, record.started):
        return record.model_copy(update={"outcome": "failed", "reason": KILLED})
    return record


def read_records(registry: Registry, limit: int, until: str = "") -> list[RunRecord]:
    """The latest runs, or those up to the id `until`, oldest first.

    One unreadable record does not hide the others.
    """

    def read(run_id: str) -> RunRecord | None:
        try:
            return read_record(registry, run_id)
        except TowerlineError as error:
            logger.warning("%s", error)
            return None

    run_ids = [run_id for run_id in registry.run_ids() if not until or run_id <= until]
    with ThreadPoolExecutor(8) as pool:
        return [record for record in pool.map(read, run_ids[-limit:]) if record]


def write_index(registry: Registry) -> str:
    """Write the page that links the reports, and return its location."""
    from towerline.runs.report.html import index_page

    key = "runs/index.html"
    registry.storage.write(key, index_page(read_records(registry, INDEX_RUNS)).encode())
    return registry.storage.uri(key)
