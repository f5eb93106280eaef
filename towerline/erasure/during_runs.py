"""What a run does so that forgotten users stay out, even if they are forgotten while it runs.

`forget` first lists the users and then looks at the files. A run first stores a file and then looks
at the list. So at least one of the two sees the other's work.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from towerline.erasure.stored_list import read_list
from towerline.errors import TowerlineError
from towerline.registry import Registry
from towerline.registry.revisions import drop_old_revisions
from towerline.runs.store import read_record
from towerline.storage import Storage

if TYPE_CHECKING:
    from towerline.erasure.forgotten import ForgottenUsers

logger = logging.getLogger(__name__)


def finish_erasure(registry: Registry, run_id: str) -> None:
    """Do what an earlier `forget` left, as it was interrupted or had to wait for a run."""
    from towerline.erasure.sweep import sweep

    logger.info("erasing what is left of forgotten users")
    for failure in sweep(registry, run_id).failures:
        logger.warning("forgotten users may remain in %s", failure)


def erase_from_new_version(registry: Registry, run_id: str) -> None:
    """Between storing a run's version and making it live."""
    if forgotten := _forgotten_since_ingest(registry, run_id):
        from towerline.erasure.stored import erase_from_version

        erase_from_version(registry, registry.version(run_id), forgotten)
        drop_old_revisions(registry, registry.version(run_id))


def upload_lists(storage: Storage, file: Path, key: str) -> None:
    """Upload bulk lists, less the rows of forgotten users."""
    from towerline.erasure.forgotten import ForgottenUsers
    from towerline.erasure.list_files import erase_from_lists

    uploaded = None
    while (forgotten := ForgottenUsers.load(storage)).edition != uploaded:
        if (forgotten and erase_from_lists(file, forgotten)) or uploaded is None:
            storage.upload(file, key)
        uploaded = forgotten.edition


@contextmanager
def erasing_afterwards(root: str, run_id: str) -> Iterator[None]:
    """Around a step, which writes its run's record and report from what it read at its start."""
    try:
        yield
    finally:
        try:
            _erase_from_own_files(Registry(root), run_id)
        except (TowerlineError, OSError) as error:
            logger.warning("forgotten users may remain in the run's folder: %s", error)


def _erase_from_own_files(registry: Registry, run_id: str) -> None:
    if forgotten := _forgotten_since_ingest(registry, run_id):
        from towerline.erasure.stored import erase_from_run
        from towerline.erasure.sweep import drop_replaced_files

        erase_from_run(registry, run_id, forgotten)
        if (record := read_record(registry, run_id)).outcome != "running":
            compared = [v for v in registry.versions() if v.id == record.live_version]
            drop_replaced_files(registry, compared, run_id)


def _forgotten_since_ingest(registry: Registry, run_id: str) -> ForgottenUsers | None:
    stored, _ = read_list(registry.storage)
    if not stored.hashes or read_record(registry, run_id).forgotten == stored.edition:
        return None
    from towerline.erasure.forgotten import ForgottenUsers

    return ForgottenUsers(stored)
