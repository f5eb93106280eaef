"""Pruning a root: old versions with their bulk lists, checkpoints and the pipeline's artifacts."""

from dataclasses import dataclass

from towerline.registry import Registry, Version
from towerline.registry.retention import history, prune_versions
from towerline.runs.activity import Activity
from towerline.runs.artifacts import find_artifacts


@dataclass(frozen=True)
class Pruned:
    versions: list[Version]
    others: list[str]
    """The keys of the lists, checkpoints and artifacts."""
    spared_for: list[str]
    """The runs that may go on, and keep what they use."""


def prune(registry: Registry, keep: int, *, dry_run: bool = False) -> Pruned:
    """Safe to interrupt, and to run beside runs, promotions, rollbacks and other prunes."""

    def in_use() -> set[str]:
        activity = Activity.read(registry)
        return activity.may_go_on | activity.compared_versions(activity.may_go_on)

    storage = registry.storage
    versions = prune_versions(registry, keep, in_use, dry_run=dry_run)
    # What is listed before the runs are read belongs to one of those runs, or to none.
    artifacts, checkpoints = find_artifacts(storage), list(storage.keys("checkpoints/"))
    # Found by their files, since SeaweedFS goes on listing a folder that was emptied.
    folders = sorted({key.split("/")[1] for key in storage.keys("lists/")})
    activity = Activity.read(registry)
    active = activity.may_go_on
    artifacts = [each for each in artifacts if not each.is_used_by(active, activity)]
    if activity.unfinished(active):
        checkpoints = []
    orphans = _without_version(registry, versions) - active if folders else set()
    lists = [f"lists/{name}" for name in folders if name in orphans]
    if not dry_run:
        for key in checkpoints:
            storage.delete(key)
        for folder in lists:
            storage.delete_folder(folder)
        for each in artifacts:
            each.delete(storage)
    others = [*lists, *checkpoints, *(each.folder for each in artifacts)]
    return Pruned(versions, others, sorted(active))


def _without_version(registry: Registry, pruned: list[Version]) -> set[str]:
    """The runs whose versions are all pruned. One from `add-items` keeps its parent's lists."""
    versions = history(registry)
    gone = {version.id for version in pruned} | {v.id for v in versions if not v.files}
    return gone - {version.lineage.run for version in versions if version.id not in gone}
