"""The run that belongs to a platform's run, for steps that have no plan to name it."""

import hashlib
from contextlib import suppress

from towerline.errors import TowerlineError
from towerline.registry import Registry, new_id


def find_run(registry: Registry, platform_run: str) -> str | None:
    found = [run for run in registry.run_ids() if run.endswith(_suffix(platform_run))]
    return found[-1] if found else None


def run_id_for(root: str, platform_run: str) -> str:
    """The id that an earlier attempt at ingest chose, or else a new one."""
    # Kubeflow before 2.4 leaves the placeholder as it is, the same in every run.
    if not platform_run or platform_run.startswith("{{"):
        return new_id()
    with suppress(TowerlineError, OSError):  # the step reports a root that cannot be read
        if earlier := find_run(Registry(root), platform_run):
            return earlier
    return new_id().rpartition("-")[0] + _suffix(platform_run)


def _suffix(platform_run: str) -> str:
    return f"-{hashlib.sha256(platform_run.encode()).hexdigest()[:10]}"
