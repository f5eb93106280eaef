"""Deleting old versions while others promote, roll back and publish.

A version is first marked in the pointer, by the same compare-and-swap that moves the pointer. So it
either goes live or is marked, and never both.
"""

from collections.abc import Callable, Collection
from contextlib import suppress

from towerline.registry.documents import CorruptionError, LivePointer, Version
from towerline.registry.pointer import read_pointer, update_pointer
from towerline.registry.versions import Registry
from towerline.storage.locations import parallel_map


def prune_versions(
    registry: Registry, keep: int, in_use: Callable[[], Collection[str]], *, dry_run: bool = False
) -> list[Version]:
    """Delete the versions that `surplus` gives, and any that an interrupted prune had marked.

    `in_use` is asked after each reading of the pointer.
    """
    versions: list[Version] = []
    marked: set[str] = set()

    def mark(pointer: LivePointer | None) -> LivePointer | None:
        nonlocal versions, marked
        if pointer is None:
            return None
        versions = registry.versions()
        marked = {*pointer.pruning, *surplus(pointer, [v.id for v in versions], keep, in_use())}
        previous = [name for name in pointer.previous if name not in marked]
        return pointer.model_copy(update={"previous": previous, "pruning": sorted(marked)})

    def unmark(pointer: LivePointer | None) -> LivePointer | None:
        left = [name for name in pointer.pruning if name not in marked] if pointer else []
        return pointer.model_copy(update={"pruning": left}) if pointer else None

    if dry_run:
        mark(read_pointer(registry.storage)[0])
        return [version for version in versions if version.id in marked]
    update_pointer(registry.storage, mark)
    pruned = [version for version in versions if version.id in marked]
    for version in pruned:
        remains = version.model_copy(update={"files": {}})
        registry.storage.write(f"pruned/{version.id}.json", remains.encode())
    parallel_map(registry.delete, marked)
    update_pointer(registry.storage, unmark)
    return pruned


def surplus(
    pointer: LivePointer, versions: list[str], keep: int, in_use: Collection[str]
) -> set[str]:
    """The `versions` that are not in use, and not among the `keep` newest or last live.

    `versions` come oldest first. The two groups differ only after a rollback or a promotion.
    """
    stored = {*versions} - {*pointer.pruning}
    newest = [name for name in versions if name in stored][-keep:]
    earlier = [name for name in reversed(pointer.previous) if name in stored]
    last_live = list(dict.fromkeys([pointer.version, *earlier]))[:keep]
    return stored - {*newest, *last_live, *in_use}


def history(registry: Registry) -> list[Version]:
    """Every version that was ever stored, oldest first. Pruned ones have no `files`."""
    storage = registry.storage

    def read(key: str) -> Version | None:
        with suppress(CorruptionError):
            if key.endswith(".json") and (stored := storage.read(key)):
                return Version.parse(stored.content, storage.uri(key))
        return None

    # In this order, a version that is pruned meanwhile is in one of the two.
    present = registry.versions()
    pruned = filter(None, parallel_map(read, storage.keys("pruned/")))
    by_id = {version.id: version for version in [*present, *pruned]}
    return sorted(by_id.values(), key=lambda version: version.created)
